# The example servers' rules. Start one with -rules example/rules.yaml, then edit
# this file: changes apply while it runs. docs/rules-file.md describes every field.
rules:
  test:
    algorithm: fixed-window
    limit: 10/s

  site:
    algorithm: token-bucket
    limit: 50000/s
    burst: 50000

  user:
    algorithm: sliding-window
    limit: 100/min
    plans:
      pro: 1000/min

  route:
    algorithm: fixed-window
    limit: 1000/s

  login:
    algorithm: sliding-log
    limit: 5/min
    lockout: 30s

  search:
    algorithm: token-bucket
    limit: 5/s
    burst: 10

  export:
    algorithm: leaky-bucket
    limit: 2/s
    queue: 10
