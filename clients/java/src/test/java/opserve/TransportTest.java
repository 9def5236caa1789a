package opserve;

import static org.junit.jupiter.api.Assertions.*;

import com.fasterxml.jackson.core.type.TypeReference;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpHandler;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.io.UncheckedIOException;
import java.net.InetSocketAddress;
import java.net.ProxySelector;
import java.net.http.HttpClient;
import java.net.http.HttpTimeoutException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.jupiter.api.*;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

@Timeout(60)
class TransportTest {
    record Seen(long nanos, String path, int port, byte[] body) {}

    static final Tensor SEVEN = Tensor.of(new int[] {7});
    static final HttpHandler SUCCESS =
            reply(200, Wire.MSGPACK_TYPE, "0", Wire.MSGPACK.write(Map.of("outputs", List.of(SEVEN))));
    static final HttpHandler PROXYS_503 = reply(503, "text/plain", "0", "upstream reset".getBytes());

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

    @ParameterizedTest
    @ValueSource(strings = {"upload", "file", "delete", "store", "progress", "stored step"})
    void aWriteIsRepeatedOnlyIfOpserveSaysThatItDidNotHappen(String kind) throws IOException {
        var client = mock(busy("0"), PROXYS_503, HttpExchange::close, SUCCESS).build();
        Executable write = switch (kind) {
            case "upload" -> () -> client.upload("n", SEVEN);
            case "file" -> () -> client.uploadFile("n", Path.of("pom.xml"));
            case "delete" -> () -> client.delete("n");
            case "store" -> () -> client.store("n", "1", Map.of());
            case "progress" -> () -> client.withProgress(done -> {}).store("n", "1", Map.of());
            default -> () -> client.graph(Map.of(), List.of(new Step("y", "abs", Map.of()).storedAs("n")));
        };
        assertEquals("upstream reset", assertThrows(OpserveException.class, write).detail());
        assertThrows(UncheckedIOException.class, write);
        assertEquals(3, seen.size());
    }

    @Test
    void aReadIsRepeatedAfterAProxys503() throws IOException {
        assertEquals(SEVEN, mock(PROXYS_503, SUCCESS).build().execute("sum", Map.of()));
    }

    @Test
    void aNullInAConditionOfTheCallersOwnTypeIsSent() throws IOException {
        record Condition(String mode, Double value) {}
        mock(SUCCESS).build().execute("sum", Map.of("condition", new Condition("equals", null)));
        var sent = Wire.MSGPACK.read(seen.get(0).body, new TypeReference<Map<String, Object>>() {});
        assertEquals(Set.of("mode", "value"), ((Map<?, ?>) sent.get("condition")).keySet());
    }

    @Test
    void loopbackTakesNoProxy() throws IOException {
        var builder = mock(SUCCESS);
        var proxy = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
        proxy.start(); // it answers 404
        var usual = ProxySelector.getDefault();
        ProxySelector.setDefault(ProxySelector.of(proxy.getAddress()));
        try {
            assertEquals(SEVEN, builder.build().execute("sum", Map.of()));
        } finally {
            ProxySelector.setDefault(usual);
            proxy.stop(0);
        }
    }

    @Test
    void aKeyGoesOnlyWhereItWasMeantTo() throws IOException {
        var following = HttpClient.newBuilder().followRedirects(HttpClient.Redirect.NORMAL).build();
        assertThrows(IllegalArgumentException.class, mock(SUCCESS).apiKey("k").httpClient(following)::build);
        assertThrows(IllegalArgumentException.class, () -> Client.builder("far.invalid:8000").apiKey("k").build());
    }

    @ParameterizedTest
    @ValueSource(strings = {"rw-------", "rw-rw-r--"})
    void aDownloadReplacesAFileWholeOrNotAtAll(String mode, @TempDir Path folder) throws IOException {
        HttpHandler cutShort = exchange -> {
            exchange.sendResponseHeaders(200, 100);
            exchange.getResponseBody().flush();
            throw new IOException("which closes the connection");
        };
        var client = mock(cutShort, reply(200, "application/x-npy", "0", "new".getBytes())).build();
        var file = Files.writeString(folder.resolve("x.npy"), "old");
        Files.setPosixFilePermissions(file, PosixFilePermissions.fromString(mode));
        var link = Files.createSymbolicLink(folder.resolve("link.npy"), file);
        assertThrows(UncheckedIOException.class, () -> client.downloadFile(Input.ref("x"), link));
        assertEquals("old", Files.readString(file));
        client.downloadFile(Input.ref("x"), link);
        assertEquals("new", Files.readString(file));
        assertEquals(mode, PosixFilePermissions.toString(Files.getPosixFilePermissions(file)));
        assertEquals(2, folder.toFile().list().length);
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
