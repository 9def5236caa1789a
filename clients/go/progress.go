package opserve

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
)

// WithProgress returns a client on the same connections that tells report the share of each computation that is done,
// from 0 to 1. Such work may take the server's --long-timeout, and only its context bounds it here.
func (c *Client) WithProgress(report func(done float64)) *Client {
	derived := *c
	derived.progress = report
	return &derived
}

func fetchByEvents[Reply any](ctx context.Context, c *Client, call call) (reply Reply, err error) {
	call.header = http.Header{"Accept": {"text/event-stream"}, "Content-Type": {msgpackType}}
	call.isLong = true
	call.read = func(response *http.Response) error { return readEvents(response, c.progress, &reply) }
	_, err = c.send(ctx, call)
	return reply, err
}

func readEvents(response *http.Response, report func(float64), result any) error {
	var name string
	for lines := bufio.NewReader(response.Body); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
		field, data, _ := bytes.Cut(line, []byte(":"))
		switch {
		case string(field) == "event":
			name = string(bytes.TrimSpace(data))
		case string(field) != "data":
		case name == "progress":
			var progress struct{ Done float64 }
			if err := json.Unmarshal(data, &progress); err != nil {
				return err
			}
			report(progress.Done)
		case name == "result":
			return json.Unmarshal(data, result)
		case name == "error":
			refusal := &Error{RequestID: response.Header.Get("X-Request-Id")}
			if err := json.Unmarshal(data, refusal); err != nil {
				return err
			}
			return refusal
		}
	}
}
