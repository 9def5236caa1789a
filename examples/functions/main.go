// Call both functions from Go: go run . URL INPUTS
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"slices"

	"opserve.invalid/opserve"
)

func main() {
	var inputs struct{ Logits, Queries [][]float32 }
	if err := json.Unmarshal(must(os.ReadFile(os.Args[2])), &inputs); err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	client := opserve.NewClient(os.Args[1], opserve.WithAPIKey(os.Getenv("OPSERVE_API_KEY")))

	likeliest := must(client.Call(ctx, "classify", map[string]opserve.Input{"logits": matrix(inputs.Logits)}))
	show[int64](likeliest, "classes", " %d")
	show[float32](likeliest, "scores", " %.6f")

	found := must(client.Call(ctx, "nearest", map[string]opserve.Input{
		"queries": matrix(inputs.Queries), "k": opserve.Int(3), "module": opserve.Int(5),
	}))
	show[int64](found, "rows", " %d")
	show[float32](found, "distances", " %.6f")
}

func matrix(rows [][]float32) opserve.Tensor {
	return opserve.NewTensor(slices.Concat(rows...), len(rows), len(rows[0]))
}

func show[T opserve.Element](outputs map[string]opserve.Tensor, name, format string) {
	fmt.Print(name)
	for _, value := range must(opserve.Values[T](outputs[name])) {
		fmt.Printf(format, value)
	}
	fmt.Println()
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
