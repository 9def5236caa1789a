package opserve

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

// An Error is a reply that is not a success. One from a proxy has no Code, and the start of its body as Detail.
type Error struct {
	Status    int
	Title     string
	Code      string // a stable name for the fault, such as "invalid_axis"
	Detail    string
	Field     string // the field at fault, such as "inputs[0].shape"
	RequestID string // what to search the server's log for
}

func (e *Error) Error() string {
	kind := cmp.Or(e.Code, e.Title)
	if e.Field != "" {
		kind += " at " + e.Field
	}
	return fmt.Sprintf("opserve: %d %s: %s", e.Status, kind, e.Detail)
}

func readError(response *http.Response, body []byte) *Error {
	var e Error
	isProblem := strings.HasPrefix(response.Header.Get("Content-Type"), "application/problem+json")
	if !isProblem || json.Unmarshal(body, &e) != nil {
		e = Error{Detail: fmt.Sprintf("%.200s", strings.TrimSpace(string(body)))}
	}
	e.Status = response.StatusCode
	e.Title = cmp.Or(e.Title, http.StatusText(e.Status))
	e.RequestID = response.Header.Get("X-Request-Id")
	return &e
}
