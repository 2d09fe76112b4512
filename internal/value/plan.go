package value

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// A plan encodes and decodes one type as msgpack. The values that it is given
// are addressable, and decode is given a zero one.
type plan struct {
	t      reflect.Type
	form   form
	encode func(*encoder, reflect.Value) error
	decode func(*decoder, reflect.Value) error
	width  int // at most the fewest bytes that a value takes; at least 1

	parts   []part       // a struct's carried fields, a map's key and element, or the one type inside
	users   []*plan      // those of which it is a part
	own     *marshalling // tried before the form, if it is set
	freezer *freezer     // set if it is frozen
	note    string       // why it is refused, or which rule converts it
	traits  trait
	partial bool // it leaves out a reference, which someone else's decoder may set

	// copyable says that a copier can follow every reference in any value of the type, whoever
	// decoded it: there is no interface, no private pointer of unknown meaning, and no cycle.
	copyable bool
}

type part struct {
	*plan
	step   string // extends a path: ".Name" or "[]"
	index  int    // of a field
	offset uintptr
}

// A form is how a type's values are written.
type form string

const (
	byKind    form = "kind" // a scalar, or its parts
	asTime    form = "time"
	asAny     form = "any"
	converted form = "converted" // by a Rule
	omitted   form = "omitted"   // by a Rule
	refused   form = "refused"   // only the zero value can be written
)

// A trait of a plan passes to its users.
type trait uint8

const (
	ruled       trait = 1 << iota // a Rule applies to it
	closed                        // its form reaches a refused one; own marshalling hides that from users
	needsDigest                   // its exported shape does not tell how it is written
	freezes                       // it is frozen; see freezer
)

func (p *plan) spread(t trait) {
	if p.traits&t != 0 || t == needsDigest && p.vouched() {
		return
	}
	p.traits |= t
	if t != closed || p.own == nil {
		for _, user := range p.users {
			user.spread(t)
		}
	}
}

type planner struct {
	rules  []Rule
	byType map[reflect.Type]*plan // also unfinished ones, which recursive types need
	all    []*plan
}

// newPlans visits each type a fixed number of times, however the types refer to each other.
func newPlans(rules []Rule, types ...reflect.Type) (plans []*plan) {
	b := planner{rules: rules, byType: map[reflect.Type]*plan{}}
	for _, t := range types {
		plans = append(plans, b.plan(t))
	}
	b.spread(ruled, func(p *plan) bool { return p.form == omitted || p.form == converted })
	for _, p := range b.all {
		if p.traits&ruled != 0 {
			p.own = nil // it would go round the rule
		}
	}
	b.spread(closed, func(p *plan) bool { return p.form == refused })
	visited := map[*plan]bool{}
	for _, p := range b.all {
		if p.own != nil && p.own.lastResort(p.t) && p.traits&closed == 0 {
			p.own = nil
		}
		p.findCopyable(visited)
	}
	b.spread(needsDigest, (*plan).hasUnseenForm)
	b.spread(freezes, (*plan).frozen)
	for _, p := range b.all {
		if p.own != nil {
			planMarshalling(p)
		}
		if p.frozen() {
			planFreezing(p)
		}
	}
	return plans
}

func (b *planner) spread(t trait, has func(*plan) bool) {
	for _, p := range b.all {
		if has(p) {
			p.spread(t)
		}
	}
}

func (p *plan) findCopyable(visited map[*plan]bool) bool {
	if !visited[p] { // on the way round a cycle, copyable is still false
		visited[p] = true
		p.copyable = Flat(p.t) || p.form == byKind && !p.partial &&
			!slices.ContainsFunc(p.parts, func(inner part) bool { return !inner.findCopyable(visited) })
	}
	return p.copyable
}

func (b *planner) newPlan(t reflect.Type) *plan {
	p := &plan{t: t, form: byKind, width: 1}
	b.all = append(b.all, p)
	return p
}

func (p *plan) add(inner part) *plan {
	p.parts, inner.users = append(p.parts, inner), append(inner.users, p)
	return inner.plan
}

func (b *planner) plan(t reflect.Type) *plan {
	if p := b.byType[t]; p != nil {
		return p
	}
	p := b.newPlan(t)
	b.byType[t] = p
	if i := slices.IndexFunc(b.rules, func(r Rule) bool { return r.Fields == nil && r.matches(t) }); i >= 0 {
		b.planRule(p, b.rules[i])
		return p
	}
	b.planForm(p)
	p.own = marshallingOf(t)
	if p.own != nil {
		p.width = 1
	}
	return p
}

func (b *planner) planForm(p *plan) {
	inner := func(step string, t reflect.Type) *plan { return p.add(part{plan: b.plan(t), step: step}) }
	switch t := p.t; {
	case isTime(t):
		p.form, p.encode, p.decode = asTime, encodeTime, decodeTime
	case t.PkgPath() == "sync" || t.PkgPath() == "unique":
		p.refuse("belongs to one process")
	case t.Kind() == reflect.Struct:
		b.addFields(p)
		planStruct(p)
	case t.Kind() == reflect.Array:
		planArray(p, inner("[]", t.Elem()))
	case IsBytes(t):
		inner("[]", t.Elem())
		planBytes(p)
	case t.Kind() == reflect.Slice:
		planSlice(p, inner("[]", t.Elem()))
	case t.Kind() == reflect.Map && !Flat(t.Key()):
		p.refuse("has keys that are compared by address")
	case t.Kind() == reflect.Map:
		planMap(p, inner("[key]", t.Key()), inner("[]", t.Elem()))
	case t.Kind() == reflect.Pointer:
		planPointer(p, inner("", t.Elem()))
	case t.Kind() == reflect.Interface && t.NumMethod() == 0:
		planAny(p)
	case t.Kind() == reflect.Interface:
		p.refuse("is an interface with methods")
	default:
		planScalar(p)
	}
}

func (b *planner) addFields(p *plan) {
	for f := range p.t.Fields() {
		field := part{step: "." + f.Name, index: f.Index[0], offset: f.Offset}
		switch {
		case leftOut(f):
			p.partial = p.partial || !Flat(f.Type)
			continue
		case slices.ContainsFunc(b.rules, func(r Rule) bool { return r.omitsField(p.t, f) }):
			field.plan = b.newPlan(f.Type)
			field.omit()
		case !f.IsExported() && b.mayBeAHandle(p.t, f.Type):
			field.plan = b.newPlan(f.Type)
			field.refuse("is private and holds an address, which may matter to its owner")
		default:
			field.plan = b.plan(f.Type)
		}
		p.add(field)
	}
}

func leftOut(f reflect.StructField) bool {
	return f.Tag.Get("msgpack") == "-" || f.Name == "_" || !f.IsExported() && f.Type.Size() == 0
}

// mayBeAHandle reports whether a private field of type t holds addresses that its owner may
// compare or share, as an interned name or a connection is. A copy would not be the same value.
func (b *planner) mayBeAHandle(owner, t reflect.Type) bool {
	for seen := map[reflect.Type]bool{}; !seen[t]; t = t.Elem() {
		seen[t] = true
		if slices.ContainsFunc(b.rules, func(r Rule) bool { return r.Fields == nil && r.matches(t) }) {
			return false
		}
		switch t.Kind() {
		case reflect.Pointer:
			// A number has no identity, and a container such as Option[*T] holds its user's pointer.
			return t.Elem().PkgPath() != "math/big" && !strings.Contains(owner.Name(), "*")
		case reflect.Array, reflect.Slice, reflect.Map:
		default:
			return t.Kind() == reflect.Uintptr
		}
	}
	return false
}

// omit makes p write nothing of a value.
func (p *plan) omit() {
	p.form = omitted
	p.encode = func(e *encoder, _ reflect.Value) error { return e.EncodeArrayLen(0) }
	p.decode = func(d *decoder, _ reflect.Value) error { return d.expectArray(0) }
}

func (p *plan) refuse(problem string) {
	p.omit()
	p.form, p.note = refused, problem
	p.encode = func(e *encoder, v reflect.Value) error {
		if !v.IsZero() {
			return lossy("(%s) %s", p.t, problem)
		}
		return e.EncodeArrayLen(0)
	}
}

// refusal names a part that keeps the type at path from being carried, if there is one.
func (p *plan) refusal(path string, visited map[*plan]bool) error {
	if p.traits&closed == 0 || p.own != nil || visited[p] {
		return nil
	}
	visited[p] = true
	for _, inner := range p.parts {
		if err := inner.refusal(path+inner.step, visited); err != nil {
			return err
		}
	}
	if p.form != refused {
		return nil
	}
	return fmt.Errorf("%s %s, so it would not come back unchanged: tag the field `msgpack:\"-\"`, or set Codec to "+
		"codec.MsgpackWith(...) and a rule that carries it (codec.As, tierproto.Messages) or leaves it out (codec.Omit)", path, p.note)
}

// A lossyError is logged, so it names types and fields, and never a value.
type lossyError struct {
	steps   []string // the path to the part, from the inside out
	problem string
}

func lossy(format string, args ...any) error {
	return &lossyError{problem: fmt.Sprintf(format, args...)}
}

func (e *lossyError) Unwrap() error { return ErrLossy }

func (e *lossyError) Error() string {
	path := slices.Clone(e.steps)
	slices.Reverse(path)
	return fmt.Sprintf("%v: %s %s", ErrLossy, strings.Join(path, ""), e.problem)
}

// within adds a step to the path in err, if it has one.
func within(step string, err error) error {
	if e, ok := errors.AsType[*lossyError](err); ok {
		e.steps = append(e.steps, step)
	}
	return err
}
