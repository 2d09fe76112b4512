package tier

func (c *Cache[K, V]) invalidate(names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		c.fenceLocked(name)
		c.table.Drop(name)
	}
}

func (c *Cache[K, V]) invalidateAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name := range c.flights {
		c.fenceLocked(name)
	}
	c.table.Reset()
}

func (c *Cache[K, V]) fenceLocked(name string) {
	c.flights[name].pokeLocked() // the lease that it waits for may have been deleted
	c.forgetLocked(name)
}

func (c *Cache[K, V]) forgetLocked(name string) {
	const many = 4096
	c.hadMany = c.hadMany || len(c.flights) > many
	delete(c.flights, name)
	if c.hadMany && len(c.flights) == 0 {
		c.flights, c.hadMany = map[string]*flight[K, V]{}, false // a map never shrinks
	}
}

func (c *Cache[K, V]) released(names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		c.flights[name].pokeLocked()
	}
}

func (f *flight[K, V]) pokeLocked() {
	if f != nil {
		f.poked = true
		select {
		case f.wake <- struct{}{}:
		default:
		}
	}
}

// listen returns a channel that is signalled when one of the flights is poked.
func (c *Cache[K, V]) listen(flights []*flight[K, V]) <-chan struct{} {
	wake := make(chan struct{}, 1)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range flights {
		f.wake, f.poked = wake, false
	}
	return wake
}
