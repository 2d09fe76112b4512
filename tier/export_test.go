package tier

import "time"

// SkewWallClock must be called before the Client is used.
func SkewWallClock(c *Client, by time.Duration) { c.skew = by }

// StopPolling leaves only announcements to wake those who wait for a lease. It must
// be called before the Client is used.
func StopPolling(c *Client) { c.flights.PollInterval = time.Hour }

// Flights counts the keys that are being read, loaded or stored.
func Flights[K comparable, V any](c *Cache[K, V]) int { return c.flights.Len() }
