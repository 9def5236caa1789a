package opserve

import (
	"net/http"
	"net/url"
	"testing"
)

func TestLoopbackTakesNoProxy(t *testing.T) {
	choose := exceptLoopback(http.ProxyURL(&url.URL{Host: "proxy.invalid"}))
	for host, isDirect := range map[string]bool{
		"127.0.0.2:1": true, "LocalHost:1": true, "[::1]:1": true, "[::ffff:127.0.0.1]": true, "0.0.0.0:1": true,
		"far.invalid": false, "127.0.0.1.invalid": false,
	} {
		if proxy, _ := choose(&http.Request{URL: &url.URL{Host: host}}); (proxy == nil) != isDirect {
			t.Errorf("%s has the proxy %v", host, proxy)
		}
	}
}
