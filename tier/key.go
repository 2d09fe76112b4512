package tier

import (
	"reflect"
	"strconv"

	"github.com/tiercache/tiercache/l2"
)

// defaultKey returns nil unless K is a string or an integer. A String method is
// not consulted: other programs must be able to spell the key.
func defaultKey[K comparable]() func(K) string {
	switch zero := reflect.Zero(reflect.TypeFor[K]()); {
	case zero.Kind() == reflect.String:
		return func(key K) string { return reflect.ValueOf(key).String() }
	case zero.CanInt():
		return func(key K) string { return strconv.FormatInt(reflect.ValueOf(key).Int(), 10) }
	case zero.CanUint():
		return func(key K) string { return strconv.FormatUint(reflect.ValueOf(key).Uint(), 10) }
	}
	return nil
}

// An address is a key with all that is derived from it.
type address[K comparable] struct {
	key      K
	redisKey string
	name     string // the key's spelling
	tags     []string
}

// address calls the application's functions, so no lock may be held.
func (c *Cache[K, V]) address(key K) (address[K], error) {
	name := c.cfg.Key(key)
	if err := l2.CheckKey(name); err != nil {
		return address[K]{}, c.errorf("key %w", err)
	}
	a := address[K]{key: key, redisKey: c.keyPrefix + name, name: name}
	if c.cfg.Tags != nil {
		a.tags = c.cfg.Tags(key)
	}
	for _, tag := range a.tags {
		if err := l2.CheckKey(tag); err != nil {
			return address[K]{}, c.errorf("tag %w", err)
		}
	}
	return a, nil
}
