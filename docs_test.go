package tiercache_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

// filesEndingIn returns the text of the repository's files, by path.
func filesEndingIn(t *testing.T, suffix string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, suffix) && !strings.HasPrefix(path, ".") {
			var text []byte
			text, err = os.ReadFile(path)
			files[path] = string(text)
		}
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

func codeBlocks(page, language string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(page, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func TestTheManualQuotesCodeThatCompiles(t *testing.T) {
	squeeze := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	var compiled strings.Builder
	for _, code := range filesEndingIn(t, ".go") {
		compiled.WriteString(squeeze(code))
	}
	for path, page := range filesEndingIn(t, ".md") {
		for _, block := range codeBlocks(page, "go") {
			if !strings.Contains(compiled.String(), squeeze(block)) {
				t.Errorf("%s has code that is in no Go file:\n%s", path, block)
			}
		}
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages := filesEndingIn(t, ".md")
	for path, page := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^)#:]+)#?([^):]*)\)`).FindAllStringSubmatch(page, -1) {
			target := filepath.Join(filepath.Dir(path), link[1])
			_, err := os.Stat(target)
			if assert.NoError(t, err, path) && link[2] != "" {
				assert.Regexp(t, `(?i)\n#+ `+strings.ReplaceAll(link[2], "-", ".")+`\n`, pages[target], path)
			}
		}
	}
}

func TestTheManualListsEveryField(t *testing.T) {
	page := filesEndingIn(t, ".md")["docs/configuration.md"]
	for _, config := range []reflect.Type{reflect.TypeFor[tier.ClientConfig](), reflect.TypeFor[tier.Config[int, int]]()} {
		for field := range config.Fields() {
			assert.Regexp(t, "\n\\| [^|]*`"+field.Name+"`", page)
		}
	}
}

func TestPublishingAsTheManualDescribes(t *testing.T) {
	page := filesEndingIn(t, ".md")["docs/wire-format.md"]
	rdb := redistest.Connect(t, redistest.SharedCluster())
	client, err := tier.NewClient(tier.ClientConfig{Redis: rdb, Prefix: "shop"})
	require.NoError(t, err)
	defer func() { assert.NoError(t, client.Close()) }()
	cache, err := tier.New(client, tier.Config[int, string]{
		Name: "product", TTL: time.Hour, Tags: func(int) []string { return []string{"tenant:7"} },
	})
	require.NoError(t, err)

	for key, body := range map[string]string{"shop:product:42": "1c7:productk2:42", "shop::tag:tenant:7": "1t8:tenant:7"} {
		require.Contains(t, page, "`"+body+"`")
		require.NoError(t, cache.Set(ctx, 42, "old"))
		require.EqualValues(t, 1, rdb.Del(ctx, key).Val())
		head := "shop::head:{shop}"
		require.NoError(t, rdb.Eval(ctx, codeBlocks(page, "lua")[0], []string{head}, "0123456789abcdef", head+":0", body).Err())
		assert.Eventually(t, func() bool { _, found, _ := cache.Peek(ctx, 42); return !found }, 10*time.Second, time.Millisecond)
	}
	assert.Zero(t, client.Stats().Gaps)
}
