package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/redistest"
)

func TestPublishWarnsWhenItDeletesNothing(t *testing.T) {
	redistest.OnBoth(t, func(t *testing.T, d redistest.Deployment) {
		for args, warns := range map[string]bool{
			"--cache c other k": false, "--cache c": false, "--cache c --all": false, "--tag tag,k": false,
			"--cache c other": true, "--cache d": true, "--cache d --all": true, "--tag k": true,
		} {
			s := newShop(t, d)
			require.NoError(t, s.cache.Set(t.Context(), "k", []string{"v"}))
			_, stderr, exitCode := execute(t, "k\n", slices.Concat([]string{"publish"}, s.flags, strings.Fields(args))...)
			assert.Zero(t, exitCode, stderr)
			assert.Equal(t, warns, strings.Contains(stderr, "nothing was deleted"), args)
		}
	})
}
