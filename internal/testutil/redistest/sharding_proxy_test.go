package redistest_test

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
)

func TestKeySlot_FollowsHashTags(t *testing.T) {
	for key, expected := range map[string]int{"123456789": 0x31c3, "a{123456789}b{c}": 0x31c3, "foo": 12182} {
		if actual := redistest.KeySlot(key); actual != expected {
			t.Errorf("%q is in slot %d, expected %d", key, actual, expected)
		}
	}
}

func TestShardingProxy_RoutesScriptByFirstKey(t *testing.T) {
	proxy := redistest.ShardingProxy{Shards: []*redistest.Server{redistest.Start(t), redistest.Start(t)}}
	keys := []string{"foo", "123456789"} // an even slot and an odd one
	write := func() (*redis.Client, error) {
		client := redis.NewClient(&redis.Options{Addr: proxy.Start(t)})
		t.Cleanup(func() { _ = client.Close() })
		return client, client.Eval(t.Context(), "return {redis.call('mset', KEYS[1], 'a', KEYS[2], 'b'), {1, false}}", keys).Err()
	}
	client, err := write()
	if first, second := client.Get(t.Context(), keys[0]).Val(), client.Get(t.Context(), keys[1]).Val(); err != nil || first != "a" || second != "" {
		t.Errorf("read %q and %q (%v), expected the second on the wrong shard", first, second, err)
	}
	proxy.CrossSlot = "CROSSSLOT no"
	if _, err := write(); !redis.HasErrorPrefix(err, "CROSSSLOT") {
		t.Errorf("actual %v, expected CROSSSLOT", err)
	}
}
