package tier

import "time"

// SkewWallClock must be called before the Client is used.
func SkewWallClock(c *Client, by time.Duration) {
	c.wallClock = func() time.Time { return time.Now().Add(by) }
}

// StopPolling leaves only announcements to wake those who wait for a lease. It must
// be called before the Client is used.
func StopPolling(c *Client) { c.pollInterval = time.Hour }

// Flights counts the keys that are being read or loaded.
func Flights[K comparable, V any](c *Cache[K, V]) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.flights)
}
