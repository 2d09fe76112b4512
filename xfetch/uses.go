package xfetch

import (
	"encoding/binary"
	"iter"

	"github.com/cespare/xxhash/v2"
)

// Kind says what a Use names.
type Kind byte

// The kinds of use.
const (
	KeyTag Kind = 'k' // a tag that the key alone tells, which every reader checks anyway
	Tag    Kind = 't' // a tag that the loader named, or that a part has
	Part   Kind = 'p' // an entry that the loader read, as "<cache>:<key>"
)

// Use is something that an entry depends on. The entry is valid only while that still
// has the stamp: an Envelope's for a part, and TagStamp for a tag.
type Use struct {
	Kind  Kind
	Name  string // under 64 KiB
	Stamp uint64
}

// TagStamp identifies one token of a tag.
func TagStamp(tag, token string) uint64 { return xxhash.Sum64String(token + " " + tag) }

// Uses is a list of Use, as it is stored. Each is a kind, eight bytes of stamp, two of
// length, and the name.
type Uses string

const useHeader = 1 + 8 + 2

// EncodeUses returns the stored form of a list.
func EncodeUses(list []Use) Uses {
	var b []byte
	for _, u := range list {
		b = binary.BigEndian.AppendUint64(append(b, byte(u.Kind)), u.Stamp)
		b = append(binary.BigEndian.AppendUint16(b, uint16(len(u.Name))), u.Name...)
	}
	return Uses(b)
}

// All yields each use. Its name is a part of u.
func (u Uses) All() iter.Seq[Use] {
	return func(yield func(Use) bool) {
		for rest := u; rest != ""; rest = rest[rest.firstSize():] {
			if !yield(Use{Kind(rest[0]), string(rest[useHeader:rest.firstSize()]), field(string(rest), 1)}) {
				return
			}
		}
	}
}

func (u Uses) firstSize() int {
	return useHeader + int(binary.BigEndian.Uint16([]byte(u[useHeader-2:useHeader])))
}

// cutUses splits what follows a header, and checks that the uses are whole.
func cutUses(body string) (uses Uses, payload string, ok bool) {
	if len(body) < 4 {
		return "", "", false
	}
	end := 4 + int64(binary.BigEndian.Uint32([]byte(body[:4])))
	if end > int64(len(body)) {
		return "", "", false
	}
	uses = Uses(body[4:end])
	for rest := uses; rest != ""; rest = rest[rest.firstSize():] {
		if len(rest) < useHeader || len(rest) < rest.firstSize() {
			return "", "", false
		}
	}
	return uses, body[end:], true
}
