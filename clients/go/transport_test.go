package opserve_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	. "opserve.invalid/opserve"
)

type seenRequest struct {
	at         time.Time
	path, peer string
	body       []byte
}

// A mock gives its replies in turn, and then repeats the last.
type mock struct {
	url  string
	lock sync.Mutex
	seen []seenRequest
}

func newMock(t *testing.T, replies ...http.HandlerFunc) *mock {
	m := &mock{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.lock.Lock()
		m.seen = append(m.seen, seenRequest{time.Now(), r.URL.Path, r.RemoteAddr, must(io.ReadAll(r.Body))})
		reply := replies[min(len(m.seen), len(replies))-1]
		m.lock.Unlock()
		reply(w, r)
	}))
	t.Cleanup(server.Close)
	m.url = server.URL + "/base/"
	return m
}

func success(w http.ResponseWriter, _ *http.Request) {
	w.Write(must(msgpack.Marshal(Args{"outputs": []Tensor{matrix}})))
}

func reply(status int, contentType, retryAfter, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("Retry-After", retryAfter)
		w.Header().Set("Location", "/")
		w.WriteHeader(status)
		io.WriteString(w, body)
	}
}

func busy(retryAfter string) http.HandlerFunc {
	return reply(503, "application/problem+json", retryAfter, `{"code": "overloaded"}`)
}

func TestUnsetArgumentsAreLeftOut(t *testing.T) {
	m := newMock(t, success)
	must(NewClient(m.url).Execute(ctx, "new", Args{"a": nil, "b": false, "c": 0.0}, Ref{Name: "x"}))
	var sent Args
	equal(t, msgpack.Unmarshal(m.seen[0].body, &sent), nil)
	equal(t, sent, Args{"op": "new", "inputs": []any{map[string]any{"ref": "x"}}, "b": false, "c": 0.0})
	equal(t, m.seen[0].path, "/base/v1/execute")
}

func TestRetryWaitsAndReusesTheConnection(t *testing.T) {
	m := newMock(t, busy("2"), success)
	client := NewClient(m.url)
	equal(t, must(client.Execute(ctx, "sum", nil, matrix)), matrix)
	must(client.Execute(ctx, "sum", nil))
	equal(t, m.seen[1].at.Sub(m.seen[0].at) >= 2*time.Second, true)
	equal(t, m.seen[1].body, m.seen[0].body)
	equal(t, m.seen[2].peer, m.seen[0].peer)
}

func TestRetriesAreBounded(t *testing.T) {
	for _, c := range []struct {
		retryAfter string
		options    []Option
		requests   int
	}{
		{"0", nil, 4},
		{"0", []Option{WithRetries(0)}, 1},
		{"0", []Option{WithTimeout(0)}, 4},
		{"3600", nil, 1},
		{"Fri, 31 Dec 9999 23:59:59 GMT", nil, 1},
		{"soon", []Option{WithRetries(1)}, 2},
	} {
		m := newMock(t, busy(c.retryAfter))
		equal(t, refusal(t, NewClient(m.url, c.options...).Delete(ctx, "x")).Code, "overloaded")
		equal(t, len(m.seen), c.requests)
	}
}

func hangUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

var proxys503 = reply(503, "text/plain", "0", "upstream reset")

func second[T any](_ T, err error) error { return err }

func TestAWriteIsRepeatedOnlyIfOpserveSaysThatItDidNotHappen(t *testing.T) {
	storedStep := Graph{Steps: []GraphStep{Step{Name: "y", Op: "abs"}.StoredAs("n")}}
	for name, write := range map[string]func(*Client) error{
		"upload":      func(c *Client) error { return second(c.Upload(ctx, "n", matrix)) },
		"file":        func(c *Client) error { return second(c.UploadFile(ctx, "n", "go.mod")) },
		"delete":      func(c *Client) error { return c.Delete(ctx, "n") },
		"store":       func(c *Client) error { return second(c.Store(ctx, "n", "1", nil)) },
		"progress":    func(c *Client) error { return second(c.WithProgress(func(float64) {}).Store(ctx, "n", "1", nil)) },
		"stored step": func(c *Client) error { return second(c.Graph(ctx, storedStep)) },
	} {
		t.Run(name, func(t *testing.T) {
			m := newMock(t, busy("0"), proxys503, hangUp, success)
			mentions(t, write(NewClient(m.url)), "upstream reset")
			mentions(t, write(NewClient(m.url)), "EOF")
			equal(t, len(m.seen), 3)
		})
	}
}

func TestAReadIsRepeatedAfterAProxys503(t *testing.T) {
	equal(t, must(NewClient(newMock(t, proxys503, success).url).Execute(ctx, "sum", nil)), matrix)
}

func TestAKeyIsNotSentWithoutAScheme(t *testing.T) {
	m := newMock(t, success)
	mentions(t, NewClient(strings.TrimPrefix(m.url, "http://"), WithAPIKey("k")).Delete(ctx, "x"), "needs a scheme")
	equal(t, len(m.seen), 0)
}

func TestADownloadReplacesAFileWholeOrNotAtAll(t *testing.T) {
	cutShort := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "100")
		io.WriteString(w, "cut")
	}
	for _, mode := range []os.FileMode{0o600, 0o664} {
		client, folder := NewClient(newMock(t, cutShort, reply(200, "", "", "new")).url), t.TempDir()
		file, link := filepath.Join(folder, "x.npy"), filepath.Join(folder, "link.npy")
		equal(t, errors.Join(os.WriteFile(file, []byte("old"), mode), os.Chmod(file, mode), os.Symlink(file, link)), nil)
		equal(t, client.DownloadFile(ctx, Ref{Name: "x"}, link), io.ErrUnexpectedEOF)
		equal(t, string(must(os.ReadFile(file))), "old")
		equal(t, client.DownloadFile(ctx, Ref{Name: "x"}, link), nil)
		equal(t, string(must(os.ReadFile(file))), "new")
		equal(t, must(os.Stat(file)).Mode(), mode)
		equal(t, len(must(os.ReadDir(folder))), 2)
		mentions(t, client.DownloadFile(ctx, Ref{Name: "x"}, folder), "not a regular file")
	}
}

func TestProxysPageIsAnErrorAndIsNotRetried(t *testing.T) {
	for status, contentType := range map[int]string{502: "text/html", 504: "application/problem+json", 301: ""} {
		m := newMock(t, reply(status, contentType, "0", "<h1>"))
		want := &Error{Status: status, Title: http.StatusText(status), Detail: "<h1>"}
		equal(t, refusal(t, NewClient(m.url).Delete(ctx, "x")), want)
		equal(t, len(m.seen), 1)
	}
}

func TestTimeoutCoversAReplyThatStalls(t *testing.T) {
	m := newMock(t, func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	_, err := NewClient(m.url, WithTimeout(300*time.Millisecond)).Ops(ctx)
	equal(t, errors.Is(err, context.DeadlineExceeded), true)
}

func TestContextEndsTheWaitForARetry(t *testing.T) {
	m := newMock(t, busy("3600"))
	cancelled, cancel := context.WithCancel(ctx)
	time.AfterFunc(300*time.Millisecond, cancel)
	_, err := NewClient(m.url, WithTimeout(0)).Ops(cancelled)
	equal(t, errors.Is(err, context.Canceled), true)
}

func TestTransportCanTrustAPrivateCertificate(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(success))
	defer server.Close()
	client := NewClient(server.URL, WithTransport(server.Client().Transport))
	equal(t, must(client.Execute(ctx, "sum", nil)), matrix)
}
