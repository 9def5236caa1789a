// Package opserve is a client for the opserve tensor service.
package opserve

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/vmihailenco/msgpack/v5"
)

const (
	msgpackType  = "application/vnd.msgpack"
	defaultRetry = time.Second
)

// A Client keeps its connections open and is safe for concurrent use. Make one with [NewClient] and share it.
type Client struct {
	url     string
	apiKey  string
	timeout time.Duration
	retries int
	warn    func(string)
	http    *http.Client

	ifMatch, ifNoneMatch *string
	progress             func(done float64)
	labels               bool
}

// An Option configures a [Client].
type Option func(*Client)

// WithAPIKey gives the key of a server started with --api-key.
func WithAPIKey(key string) Option { return func(c *Client) { c.apiKey = key } }

// WithTimeout bounds each call, retries included; 0 leaves that to the context.
// The default, 90 seconds, lets the server's own 504 come first.
func WithTimeout(timeout time.Duration) Option { return func(c *Client) { c.timeout = timeout } }

// WithRetries sets how many times a 503 is tried again. The default is 3.
func WithRetries(retries int) Option { return func(c *Client) { c.retries = retries } }

// WithWarnings replaces logging for the arrays that a listing leaves out.
func WithWarnings(warn func(text string)) Option { return func(c *Client) { c.warn = warn } }

// WithTransport replaces the HTTP transport, for TLS settings or tracing.
func WithTransport(t http.RoundTripper) Option { return func(c *Client) { c.http.Transport = t } }

// The standard transport keeps only two idle connections to a host, so concurrent callers would keep dialling.
var sharedTransport = &http.Transport{
	Proxy:               exceptLoopback(http.ProxyFromEnvironment),
	MaxIdleConnsPerHost: 64,
	IdleConnTimeout:     20 * time.Second, // under the server's --idle-timeout
}

type proxyChooser = func(*http.Request) (*url.URL, error)

func exceptLoopback(choose proxyChooser) proxyChooser {
	return func(request *http.Request) (*url.URL, error) {
		host := strings.TrimSuffix(request.URL.Hostname(), ".")
		ip := net.ParseIP(host)
		// A call to 0.0.0.0 stays on this machine too.
		if strings.EqualFold(host, "localhost") || ip.IsLoopback() || ip.IsUnspecified() {
			return nil, nil
		}
		return choose(request)
	}
}

// NewClient returns a client of the server at baseURL, such as "http://127.0.0.1:8000".
func NewClient(baseURL string, options ...Option) *Client {
	c := &Client{url: strings.TrimRight(baseURL, "/"), timeout: 90 * time.Second, retries: 3, http: &http.Client{
		Transport: sharedTransport,
		// Following a redirect would turn a DELETE into a GET that succeeds.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	c.warn = func(text string) { slog.Warn("opserve: " + text) }
	for _, option := range options {
		option(c)
	}
	return c
}

type call struct {
	method string
	path   []string // segments after /v1, not yet escaped
	query  url.Values
	header http.Header
	body   []byte
	file   *io.SectionReader // in place of body
	// read takes a successful reply, whose body is then not returned.
	read   func(*http.Response) error
	isLong bool // whether the client's timeout does not apply
	writes bool // whether it changes an upload
}

// opserve's own 503s, which say that nothing was written. A proxy may send its 503 after the server has done the work.
var nothingWritten = []string{"overloaded", "shutting_down", "cluster_unavailable", "storage_unavailable"}

func (call call) mayRepeatAfter(refusal *Error) bool {
	if refusal.Status != http.StatusServiceUnavailable {
		return false
	}
	return !call.writes || slices.Contains(nothingWritten, refusal.Code)
}

func (c *Client) address(call call) (string, error) {
	if !strings.Contains(c.url, "://") {
		return "", errors.New("opserve: the server's URL needs a scheme: https://, or http:// to call it in clear")
	}
	address := c.url + "/v1"
	for _, segment := range call.path {
		// Escaping cannot protect these few: proxies and routers would take them to another route.
		if segment == "" || segment == "." || segment == ".." || strings.Contains(segment, "/") {
			return "", fmt.Errorf("opserve: %q cannot be a name", segment)
		}
		address += "/" + url.PathEscape(segment)
	}
	if len(call.query) > 0 {
		address += "?" + call.query.Encode()
	}
	return address, nil
}

func (c *Client) attempt(ctx context.Context, call call) (*http.Response, []byte, error) {
	address, err := c.address(call)
	if err != nil {
		return nil, nil, err
	}
	request, err := http.NewRequestWithContext(ctx, call.method, address, bytes.NewReader(call.body))
	if err != nil {
		return nil, nil, err
	}
	if call.file != nil {
		request.ContentLength, request.GetBody = call.file.Size(), nil
		request.Body = io.NopCloser(io.NewSectionReader(call.file, 0, call.file.Size()))
	}
	maps.Copy(request.Header, call.header)
	for name, tag := range map[string]*string{"If-Match": c.ifMatch, "If-None-Match": c.ifNoneMatch} {
		if tag != nil && call.method != http.MethodGet {
			request.Header.Set(name, *tag)
		}
	}
	if c.apiKey != "" {
		request.Header.Set("Authorization", "Bearer "+c.apiKey)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	if call.read != nil && response.StatusCode/100 == 2 {
		return response, nil, call.read(response)
	}
	body, err := io.ReadAll(response.Body)
	return response, body, err
}

func (c *Client) send(ctx context.Context, call call) ([]byte, error) {
	if c.timeout != 0 && !call.isLong {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	for retry := 0; ; retry++ {
		response, body, err := c.attempt(ctx, call)
		if err != nil {
			return nil, err
		}
		if response.StatusCode/100 == 2 {
			return body, nil
		}
		refusal := readError(response, body)
		delay := retryDelay(response.Header.Get("Retry-After"))
		deadline, bounded := ctx.Deadline()
		tooLate := bounded && delay >= time.Until(deadline)
		if !call.mayRepeatAfter(refusal) || retry >= c.retries || tooLate {
			return nil, refusal
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// retryDelay is what Retry-After asks for, and up to a quarter more so that refused clients do not come back together.
func retryDelay(header string) time.Duration {
	asked := defaultRetry
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		asked = time.Duration(seconds) * time.Second
	} else if date, err := http.ParseTime(header); err == nil {
		asked = max(time.Until(date), 0)
	}
	return max(asked, asked+rand.N(asked/4+1)) // the sum can overflow
}

func fetchJSON[Reply any](ctx context.Context, c *Client, call call) (reply Reply, err error) {
	body, err := c.send(ctx, call)
	if err != nil {
		return reply, err
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber() // a fill value may be past 2^53
	err = decoder.Decode(&reply)
	return reply, err
}

func fetchMsgpack[Reply any](ctx context.Context, c *Client, call call) (reply Reply, err error) {
	call.header = http.Header{"Accept": {msgpackType}}
	if call.body != nil {
		call.header.Set("Content-Type", msgpackType)
	}
	body, err := c.send(ctx, call)
	if err == nil {
		err = msgpack.Unmarshal(body, &reply)
	}
	return reply, err
}
