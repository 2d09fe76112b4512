package metrics_test

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tiercache/tiercache/contrib/internal/metrics"
)

func TestEachFigureIsExportedOnce(t *testing.T) {
	check(t, metrics.OfCache)
	check(t, metrics.OfClient)
}

func check[S any](t *testing.T, list []metrics.Metric[S]) {
	for field := range reflect.TypeFor[S]().Fields() {
		var stats S
		value := reflect.ValueOf(&stats).Elem().FieldByIndex(field.Index)
		if !value.CanInt() && !value.CanUint() && !value.CanFloat() {
			continue
		}
		value.Set(reflect.ValueOf(1).Convert(field.Type))
		var names []string
		for _, m := range list {
			if m.Read(stats) != 0 {
				names = append(names, m.Name)
			}
		}
		assert.Len(t, names, 1, field.Name)
	}
}
