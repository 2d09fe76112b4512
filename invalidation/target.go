package invalidation

// A target is one thing to invalidate: a key, a tag, all keys of a cache, or all
// tags.
type target struct {
	cache string // empty for tags
	name  string // empty if all
	all   bool
}

// widened returns the target that covers t and all of its kind.
func (t target) widened() target { return target{cache: t.cache, all: true} }

// bytes is about what it costs to remember t.
func (t target) bytes() int { return 96 + len(t.name) }

func (m Message) targets() []target {
	targets := make([]target, 0, len(m.Keys)+len(m.Tags)+1)
	if m.All {
		targets = append(targets, target{cache: m.Cache, all: true})
	}
	for _, key := range m.Keys {
		targets = append(targets, target{cache: m.Cache, name: key})
	}
	for _, tag := range m.Tags {
		targets = append(targets, target{name: tag})
	}
	return targets
}

// messages gathers each run of targets that are of one cache, or are tags.
func messages(targets []target) []Message {
	var ms []Message
	for _, t := range targets {
		if len(ms) == 0 || ms[len(ms)-1].Cache != t.cache {
			ms = append(ms, Message{Cache: t.cache})
		}
		switch m := &ms[len(ms)-1]; {
		case t.all:
			m.All = true
		case t.cache == "":
			m.Tags = append(m.Tags, t.name)
		default:
			m.Keys = append(m.Keys, t.name)
		}
	}
	return ms
}
