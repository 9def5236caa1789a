package opserve_test

import (
	"math"
	"testing"

	. "opserve.invalid/opserve"
)

func TestStats(t *testing.T) {
	var shares []float64
	for _, client := range []*Client{live(t), live(t).WithProgress(func(done float64) { shares = append(shares, done) })} {
		grid := must(client.Stats(ctx, File{Path: "grid.npy"})).Arrays[0]
		equal(t, []Number{grid.Least, grid.Mean, grid.Greatest}, []Number{"0", "5.5", "11"})
		equal(t, grid.Shape, []int{3, 4})
	}
	equal(t, shares[len(shares)-1], 1)
	equal(t, must(live(t).Stats(ctx, File{Path: "z-packed"}.WithDecode(false))).Arrays[0].Greatest, "4")
	_, err := live(t).Stats(ctx, Ref{Name: "absent"})
	equal(t, refusal(t, err).Code, "tensor_not_found")
}

func TestDiff(t *testing.T) {
	client, packed, upload := live(t), File{Path: "z-packed"}, Ref{Name: "go-survey"}
	must(client.Upload(ctx, upload.Name, NewTensor([]float32{0.5, float32(math.Inf(1))})))
	row := must(client.Diff(ctx, upload, packed, DiffOptions{})).Arrays[0]
	equal(t, []any{row.Verdict, row.At, must(row.Largest.Float64())}, []any{"different", []int{1}, math.Inf(1)})
	must(client.Upload(ctx, upload.Name, NewTensor([]int8{1, 2})))
	row = must(client.Diff(ctx, upload, packed, DiffOptions{Atol: 0.5, IgnoreDType: true})).Arrays[0]
	equal(t, row.Verdict, "close")
	equal(t, client.Delete(ctx, upload.Name), nil)
}
