// Package l2 is what a program calls to fit its caches to its Redis: HashTag keeps related
// keys in one slot of a cluster, and Diagnose checks whether a Redis suits a cache.
package l2

import "strings"

var hashTagEscaper = strings.NewReplacer("%", "%25", "}", "%7D")

// HashTag returns "{tag}:key". Redis Cluster keeps all keys with one tag in one
// slot, so that a batch of them is read with one MGET. Different arguments give
// different keys: '%' and '}' in tag are percent-encoded, and an empty tag is "%".
func HashTag(tag, key string) string {
	if tag == "" {
		return "{%}:" + key
	}
	return "{" + hashTagEscaper.Replace(tag) + "}:" + key
}
