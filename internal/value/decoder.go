package value

import (
	"io"
	"reflect"
	"strings"

	"github.com/vmihailenco/msgpack/v5"
)

type decoder struct {
	*msgpack.Decoder
	reader  strings.Reader // what Decoder reads, unbuffered
	payload string
	depth   int
	freezes bool // parts that cannot be copied are left frozen
	// unspent is the payload's length, less the fewest bytes that the elements
	// allocated so far can take. It keeps allocation in proportion to the input.
	unspent   int
	heapBytes int64 // allocated for the value so far

	chunk      string // a copy of the payload from chunkStart on, which strings share
	chunkStart int
}

// nested decodes a value that is reached through a reference.
func (d *decoder) nested(p *plan, v reflect.Value) error {
	if d.depth >= maxDepth {
		return errMalformed
	}
	d.depth++
	err := p.decode(d, v)
	d.depth--
	return err
}

// spend must precede the allocation of n elements of the given width.
func (d *decoder) spend(n, width int) error {
	if n < 0 || width > 0 && n > d.unspent/width {
		return errMalformed
	}
	d.unspent -= n * width
	return nil
}

// peek returns the next byte, or at the end one that msgpack never uses.
func (d *decoder) peek() byte {
	if rest := d.rest(); rest != "" {
		return rest[0]
	}
	return 0xc1
}

// text reads a string or binary as a part of the payload. Copy it to keep it.
func (d *decoder) text() (string, error) {
	n, err := d.DecodeBytesLen()
	rest := d.rest()
	if err != nil || n < 0 || n > len(rest) {
		return "", errMalformed
	}
	_, err = d.reader.Seek(int64(n), io.SeekCurrent)
	return rest[:n], err
}

// ownText is text that can be kept. Neighbouring strings share one small allocation, and
// a string that is most of a long payload shares that. Whoever keeps one holds little else.
func (d *decoder) ownText() (string, error) {
	const chunkBytes, longText = 256, 4 << 10
	text, err := d.text()
	if text == "" {
		return "", err
	}
	if len(text) > longText && len(text) > len(d.payload)-len(d.payload)/8 {
		d.heapBytes += Allocated(len(d.payload) + chunkBytes) // the payload is a part of an envelope
		return text, err
	}
	end := len(d.payload) - d.reader.Len()
	start := end - len(text)
	if end > d.chunkStart+len(d.chunk) {
		size := max(len(text), min(chunkBytes, len(d.payload)-start))
		d.chunk, d.chunkStart = strings.Clone(d.payload[start:start+size]), start
		d.heapBytes += Allocated(size)
	}
	return d.chunk[start-d.chunkStart : end-d.chunkStart], err
}

func (d *decoder) expectArray(want int) error {
	if n, err := d.DecodeArrayLen(); err != nil || n != want {
		return errMalformed
	}
	return nil
}

func (d *decoder) rest() string { return d.payload[len(d.payload)-d.reader.Len():] }
