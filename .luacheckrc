-- Settings for "luacheck lua/testdata", which checks the rendered scripts. The
-- templates in lua/ are not complete Lua programs. The few exceptions are inline
-- "luacheck:" comments in the templates, each with its reason.
std = "lua51"
read_globals = { "redis", "KEYS", "ARGV", "struct" }

-- Inlining indents a template's lines by up to ten more levels.
max_line_length = 150
