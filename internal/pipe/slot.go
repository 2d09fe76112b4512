package pipe

import (
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/backoff"
)

// SlotCount is the number of slots in a cluster.
const SlotCount = 16384

// Slot returns the cluster slot of a Redis key.
func Slot(key string) int {
	if _, afterBrace, ok := strings.Cut(key, "{"); ok {
		if tag, _, ok := strings.Cut(afterBrace, "}"); ok && tag != "" {
			key = tag
		}
	}
	return int(crc(key) % SlotCount)
}

func crc[T string | []byte](data T) (sum uint16) {
	for i := range len(data) {
		sum = sum<<8 ^ crcTable[byte(sum>>8)^data[i]]
	}
	return sum
}

// crcTable is for CRC-16/XMODEM, which go-redis has but does not export.
var crcTable = func() (table [256]uint16) {
	for i := range table {
		crc := uint16(i) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
		table[i] = crc
	}
	return table
}()

// TagOfSlot returns a hash tag, with its braces, that puts a key in the slot. Four of the
// characters from '@' to 'O' reach every slot, and finding them takes under 0.1 ms.
func TagOfSlot(slot int) string {
	for n := 0; ; n++ {
		tag := [4]byte{'@' + byte(n>>12), '@' + byte(n>>8&15), '@' + byte(n>>4&15), '@' + byte(n&15)}
		if int(crc(tag[:])%SlotCount) == slot {
			return "{" + string(tag[:]) + "}"
		}
	}
}

// CrossSlotScripts reports whether one script is known to reach keys of any slots. The
// first call starts a trial in the background, and the answer is false until that ends.
func (p *Pipe) CrossSlotScripts() bool {
	if p.cluster == nil {
		p.trial.Do(func() { p.Go(p.tryCrossSlotScripts) })
	}
	return p.crossSlotScripts.Load()
}

// tryCrossSlotScripts has a script delete keys that were set one by one. To see no error is
// not enough: some proxies run a script on its first key's shard, whatever its other keys.
func (p *Pipe) tryCrossSlotScripts() {
	const count = 24 // they share one of two shards once in eight million trials
	for pause := (backoff.Backoff{Min: time.Second, Max: time.Minute}); p.ctx.Err() == nil; _ = pause.Wait(p.ctx) {
		// All in one exchange, so that the keys last no time. EVALSHA might take a second.
		var ops []Op
		script, stem := []any{"eval", "return redis.call('DEL', unpack(KEYS))", count}, p.namespace+":probe:"+rand.Text()
		for i := range count {
			key := stem + strconv.Itoa(i)
			ops, script = append(ops, Op{Kind: Command, Key: key, Args: []any{"set", key, "", "px", 2000}}), append(script, key)
		}
		ops = append(ops, Op{Kind: Command, Node: p.root, Args: script})
		if err := p.Do(p.ctx, WriteLane, ops); err != nil {
			return
		}
		if !slices.ContainsFunc(ops, func(o Op) bool { return o.Err != nil && !matches(crossSlot, o.Err) }) {
			p.crossSlotScripts.Store(ops[count].Value == int64(count))
			return
		}
	}
}
