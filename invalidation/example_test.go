package invalidation_test

import (
	"context"
	"fmt"

	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/invalidation"
)

func ExamplePublish() {
	servers := new(redistest.Scope)
	defer servers.Close()
	ctx, rdb := context.Background(), redistest.Connect(servers, redistest.Start(servers))

	err := invalidation.Publish(ctx, rdb, invalidation.Message{
		Prefix: "shop", Cache: "product", Keys: []string{"42"},
	})
	fmt.Println(err)
	// Output: <nil>
}
