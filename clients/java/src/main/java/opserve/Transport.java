package opserve;

import static java.net.http.HttpRequest.BodyPublishers.noBody;
import static java.net.http.HttpRequest.BodyPublishers.ofByteArray;
import static java.time.format.DateTimeFormatter.RFC_1123_DATE_TIME;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.io.IOException;
import java.io.InputStream;
import java.io.InterruptedIOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpHeaders;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublisher;
import java.net.http.HttpResponse;
import java.net.http.HttpResponse.BodyHandlers;
import java.net.http.HttpTimeoutException;
import java.time.Duration;
import java.time.Instant;
import java.time.format.DateTimeParseException;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeoutException;

/** HTTP with the key, the timeout and retries. {@code writes} says whether its requests change an upload. */
record Transport(HttpClient http, String url, String apiKey, Duration timeout, int retries, boolean writes) {
    private static final long DEFAULT_RETRY_MILLIS = 1000;
    // opserve's own 503s, which say that nothing was written. A proxy may send its 503 after the work is done.
    private static final Set<String> NOTHING_WRITTEN =
            Set.of("overloaded", "shutting_down", "cluster_unavailable", "storage_unavailable");

    /** Takes a successful reply as it arrives. */
    interface Reader<T> {
        T read(HttpHeaders headers, InputStream body) throws IOException;
    }

    private interface Attempt<T> {
        HttpResponse<T> make(long millisLeft) throws IOException, InterruptedException;
    }

    Transport forWrites() {
        return new Transport(http, url, apiKey, timeout, retries, true);
    }

    byte[] send(String method, String target, byte[] body, String... headers) {
        return exchange(method, target, body, headers).body();
    }

    HttpResponse<byte[]> exchange(String method, String target, byte[] body, String... headers) {
        var request = request(method, target, body == null ? noBody() : ofByteArray(body), headers);
        return unchecked(() -> retrying(millis -> attempt(request, millis), bytes -> bytes));
    }

    /** For progress and for files, which may take any time. */
    <T> T stream(String method, String target, BodyPublisher body, Reader<T> reader, String... headers) {
        var request = request(method, target, body, headers);
        return unchecked(() -> {
            Attempt<InputStream> attempt = millis -> http.send(request, BodyHandlers.ofInputStream());
            var response = retrying(attempt, InputStream::readAllBytes);
            try (var arriving = response.body()) {
                return reader.read(response.headers(), arriving);
            }
        });
    }

    private HttpRequest request(String method, String target, BodyPublisher body, String... headers) {
        var request = HttpRequest.newBuilder(URI.create(url + "/v1/" + target)).method(method, body);
        if (headers.length > 0) {
            request.headers(headers);
        }
        if (apiKey != null) {
            request.header("Authorization", "Bearer " + apiKey);
        }
        return request.build();
    }

    private interface Work<T> {
        T run() throws IOException, InterruptedException;
    }

    private static <T> T unchecked(Work<T> work) {
        try {
            return work.run();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            throw new UncheckedIOException(new InterruptedIOException("The call was interrupted."));
        }
    }

    private interface Draining<T> {
        byte[] bytesOf(T body) throws IOException;
    }

    private <T> HttpResponse<T> retrying(Attempt<T> attempt, Draining<T> draining)
            throws IOException, InterruptedException {
        long start = System.nanoTime();
        for (int retry = 0; ; retry++) {
            var response = attempt.make(millisLeft(start));
            var headers = response.headers();
            if (response.statusCode() / 100 == 2) {
                return response;
            }
            var isProblem = headers.firstValue("Content-Type").orElse("").startsWith("application/problem+json");
            var body = draining.bytesOf(response.body());
            var refusal = new OpserveException(response.statusCode(), headers, body, isProblem);
            long asked = askedMillis(headers.firstValue("Retry-After").orElse(""));
            // Up to a quarter more, so that refused clients do not come back together.
            long delay = asked + ThreadLocalRandom.current().nextLong(asked / 4 + 1);
            if (!mayRepeatAfter(refusal) || retry >= retries || delay >= millisLeft(start)) {
                throw refusal;
            }
            Thread.sleep(delay);
        }
    }

    private boolean mayRepeatAfter(OpserveException refusal) {
        if (refusal.status() != 503) {
            return false;
        }
        return !writes || (refusal.code() != null && NOTHING_WRITTEN.contains(refusal.code()));
    }

    // HttpRequest's own timeout ends when the headers arrive, so it would miss a body that stalls.
    private HttpResponse<byte[]> attempt(HttpRequest request, long millis) throws IOException, InterruptedException {
        var pending = http.sendAsync(request, BodyHandlers.ofByteArray());
        try {
            return pending.get(millis, MILLISECONDS);
        } catch (TimeoutException e) {
            throw new HttpTimeoutException("No answer within " + timeout.toMillis() + " ms.");
        } catch (ExecutionException e) {
            throw e.getCause() instanceof IOException cause ? cause : new IOException(e.getCause());
        } finally {
            pending.cancel(true);
        }
    }

    private long millisLeft(long start) {
        return MILLISECONDS.convert(timeout.minusNanos(System.nanoTime() - start));
    }

    private static long askedMillis(String retryAfter) {
        if (retryAfter.matches("\\d{1,15}")) {
            return 1000 * Long.parseLong(retryAfter);
        }
        try {
            var date = RFC_1123_DATE_TIME.parse(retryAfter, Instant::from);
            return Math.max(Duration.between(Instant.now(), date).toMillis(), 0);
        } catch (DateTimeParseException e) {
            return DEFAULT_RETRY_MILLIS;
        }
    }
}
