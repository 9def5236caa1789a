package opserve;

import static org.junit.jupiter.api.Assertions.*;

import com.fasterxml.jackson.core.type.TypeReference;
import com.sun.net.httpserver.HttpHandler;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.io.UncheckedIOException;
import java.net.InetSocketAddress;
import java.net.http.HttpTimeoutException;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.jupiter.api.*;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

@Timeout(60)
class TransportTest {
    record Seen(long nanos, String path, int port, byte[] body) {}

    static final Tensor SEVEN = Tensor.of(new int[] {7});
    static final HttpHandler SUCCESS =
            reply(200, Wire.MSGPACK_TYPE, "0", Wire.MSGPACK.write(Map.of("outputs", List.of(SEVEN)), null));

    final List<Seen> seen = new CopyOnWriteArrayList<>();
    HttpServer server;

    static HttpHandler reply(int status, String type, String retryAfter, byte[] body) {
        return exchange -> {
            Map.of("Content-Type", type, "Retry-After", retryAfter, "Location", "/")
                    .forEach(exchange.getResponseHeaders()::set);
            exchange.sendResponseHeaders(status, body.length);
            exchange.getResponseBody().write(body);
            exchange.close();
        };
    }

    static HttpHandler busy(String retryAfter) {
        return reply(503, "application/problem+json", retryAfter, "{\"code\": \"overloaded\"}".getBytes());
    }

    /** Starts a server that gives these replies in turn, and then repeats the last. */
    Client.Builder mock(HttpHandler... replies) throws IOException {
        server = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
        server.createContext("/", exchange -> {
            var body = exchange.getRequestBody().readAllBytes();
            int port = exchange.getRemoteAddress().getPort();
            seen.add(new Seen(System.nanoTime(), exchange.getRequestURI().getPath(), port, body));
            replies[Math.min(seen.size(), replies.length) - 1].handle(exchange);
        });
        server.start();
        return Client.builder("http://127.0.0.1:" + server.getAddress().getPort() + "/base/");
    }

    @AfterEach
    void stop() {
        server.stop(0);
    }

    @Test
    void unsetArgumentsAreLeftOut() throws IOException {
        var arguments = new HashMap<String, Object>(Map.of("b", false, "c", 0));
        arguments.put("a", null);
        mock(SUCCESS).build().execute("new", arguments, Input.ref("x"));
        var sent = Wire.MSGPACK.read(seen.get(0).body, new TypeReference<Map<String, Object>>() {});
        assertEquals(Map.of("op", "new", "inputs", List.of(Map.of("ref", "x")), "b", false, "c", 0), sent);
        assertEquals("/base/v1/execute", seen.get(0).path);
    }

    @Test
    void aRetryWaitsAndTheConnectionIsReused() throws IOException {
        var client = mock(busy("2"), SUCCESS).build();
        assertEquals(SEVEN, client.execute("sum", Map.of(), SEVEN));
        client.execute("sum", Map.of());
        assertTrue(seen.get(1).nanos - seen.get(0).nanos >= 2e9);
        assertArrayEquals(seen.get(0).body, seen.get(1).body);
        assertEquals(seen.get(0).port, seen.get(2).port);
    }

    @ParameterizedTest
    @CsvSource({"3, 0, 4", "0, 0, 1", "3, 3600, 1", "3, 'Fri, 31 Dec 9999 23:59:59 GMT', 1", "1, soon, 2"})
    void retriesAreBounded(int retries, String retryAfter, int requests) throws IOException {
        var client = mock(busy(retryAfter)).retries(retries).build();
        assertEquals("overloaded", assertThrows(OpserveException.class, client::ops).code());
        assertEquals(requests, seen.size());
    }

    @ParameterizedTest
    @CsvSource({"502, text/html", "504, application/problem+json", "301, text/html"})
    void aProxysPageIsAnErrorAndIsNotRetried(int status, String type) throws IOException {
        var client = mock(reply(status, type, "0", "<h1>".getBytes())).build();
        var e = assertThrows(OpserveException.class, () -> client.delete("x"));
        assertEquals(status + " HTTP error: <h1>", e.getMessage());
        assertNull(e.code());
        assertEquals(1, seen.size());
    }

    @Test
    void theTimeoutCoversAReplyThatStalls() throws IOException {
        var client = mock(exchange -> {
            exchange.sendResponseHeaders(200, 100);
            exchange.getResponseBody().flush();
        }).timeout(Duration.ofMillis(500)).build();
        assertInstanceOf(HttpTimeoutException.class, assertThrows(UncheckedIOException.class, client::ops).getCause());
    }

    @Test
    void anInterruptEndsTheCallAndIsKept() throws IOException {
        var caller = Thread.currentThread();
        var client = mock(exchange -> caller.interrupt()).build();
        var e = assertThrows(UncheckedIOException.class, client::ops);
        assertTrue(Thread.interrupted());
        assertInstanceOf(InterruptedIOException.class, e.getCause());
    }
}
