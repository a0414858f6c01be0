package lua

import (
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
)

// allVariants yields every variant that a call can have. A call with adjustments is
// never multi-rule.
func allVariants(yield func(Variant) bool) {
	for algorithmBits := 1; algorithmBits < 1<<len(algorithms); algorithmBits++ {
		for flagBits := range 1 << 4 {
			variant := Variant{
				Algorithms:   uint8(algorithmBits),
				IsAdjustment: flagBits&1 != 0,
				IsMultiRule:  flagBits&2 != 0,
				IsCrossSlot:  flagBits&4 != 0,
				UsesAppClock: flagBits&8 != 0,
			}
			if (!variant.IsAdjustment || !variant.IsMultiRule) && !yield(variant) {
				return
			}
		}
	}
}

func TestScript_IsDistinctAndCompilesForEveryVariant(t *testing.T) {
	variantByScript := map[string]Variant{}
	for variant := range allVariants {
		script := Script(variant)
		if otherVariant, ok := variantByScript[script]; ok {
			t.Fatalf("variants %+v and %+v have the same script", variant, otherVariant)
		}
		variantByScript[script] = variant
	}
	loadScripts := func(t *testing.T, address string) {
		client := redis.NewClient(&redis.Options{Addr: address})
		defer client.Close()
		for script, variant := range variantByScript {
			if err := client.ScriptLoad(t.Context(), script).Err(); err != nil {
				t.Fatalf("SCRIPT LOAD for variant %+v: %v", variant, err)
			}
		}
	}
	t.Run("miniredis", func(t *testing.T) { loadScripts(t, miniredis.RunT(t).Addr()) })
	t.Run("redis", func(t *testing.T) { loadScripts(t, redistest.Start(t).Addr) })
}
