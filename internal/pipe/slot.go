package pipe

import "strings"

// Slot returns the cluster slot of a Redis key.
func Slot(key string) int {
	if _, afterBrace, ok := strings.Cut(key, "{"); ok {
		if tag, _, ok := strings.Cut(afterBrace, "}"); ok && tag != "" {
			key = tag
		}
	}
	var crc uint16
	for i := range len(key) {
		crc = crc<<8 ^ crcTable[byte(crc>>8)^key[i]]
	}
	return int(crc % 16384)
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
