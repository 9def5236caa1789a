package opserve;

import com.fasterxml.jackson.core.type.TypeReference;
import java.io.UncheckedIOException;
import java.lang.System.Logger.Level;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest.BodyPublishers;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.DoubleConsumer;
import java.util.regex.Pattern;
import opserve.Wire.Packed;

/**
 * A client of one server. It is immutable, keeps its connections open, and is meant to be shared between threads.
 *
 * <p>A refusal is an {@link OpserveException}. A network fault, a timeout or an interrupt is an
 * {@link UncheckedIOException}.
 */
public final class Client extends Stored {
    private record Match(String name, Map<String, Packed> outputs) {}

    private record Matches(List<Match> matches) {}

    private record Catalogue(List<Op> ops) {}

    private record Functions(List<Signature> functions) {}

    private static final String ONLY_STEP = "the expression";
    // A call to 0.0.0.0 stays on this machine too.
    private static final Pattern LOOPBACK =
            Pattern.compile("(?i)localhost\\.?|127(\\.\\d+){3}|0\\.0\\.0\\.0|\\[([0:]+1?|::ffff:127(\\.\\d+){3})]");

    private Client(
            Transport transport, Consumer<String> onWarning, DoubleConsumer onProgress, boolean labels,
            String... conditions) {
        super(transport, onWarning, onProgress, labels, conditions);
    }

    /** A client with the default settings. */
    public static Client of(String url) {
        return builder(url).build();
    }

    public static Builder builder(String url) {
        return new Builder(url);
    }

    public static final class Builder {
        private final String url;
        private String apiKey;
        private Duration timeout = Duration.ofSeconds(90);
        private int retries = 3;
        private HttpClient http;
        private Consumer<String> onWarning = text -> System.getLogger("opserve").log(Level.WARNING, text);

        private Builder(String url) {
            if (!url.contains("://")) {
                throw new IllegalArgumentException("The URL needs a scheme: https://, or http:// to call it in clear.");
            }
            this.url = url.replaceAll("/+$", "");
        }

        public Builder apiKey(String apiKey) {
            this.apiKey = apiKey;
            return this;
        }

        /** For a whole call, retries included. The default, 90 seconds, lets the server's own 504 come first. */
        public Builder timeout(Duration timeout) {
            if (timeout.isNegative() || timeout.isZero()) {
                throw new IllegalArgumentException("The timeout is " + timeout + ", but must be more than 0.");
            }
            this.timeout = timeout;
            return this;
        }

        /** How many times a 503 is tried again. The default is 3. */
        public Builder retries(int retries) {
            this.retries = retries;
            return this;
        }

        /** For TLS or proxy settings. Build it for HTTP/1.1, or it will ask the server to upgrade to HTTP/2. */
        public Builder httpClient(HttpClient http) {
            this.http = http;
            return this;
        }

        /** Told of each array that a listing leaves out. By default, that is logged. */
        public Builder onWarning(Consumer<String> onWarning) {
            this.onWarning = onWarning;
            return this;
        }

        public Client build() {
            var chosen = http != null ? http : defaultHttpClient();
            if (apiKey != null && chosen.followRedirects() != HttpClient.Redirect.NEVER) {
                throw new IllegalArgumentException("A redirect could take the key elsewhere. Use Redirect.NEVER.");
            }
            return new Client(new Transport(chosen, url, apiKey, timeout, retries, false), onWarning, null, false);
        }

        private HttpClient defaultHttpClient() {
            var builder = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1);
            var host = URI.create(url).getHost();
            if (host != null && LOOPBACK.matcher(host).matches()) {
                builder.proxy(HttpClient.Builder.NO_PROXY);
            }
            return builder.build();
        }
    }

    /**
     * A client on the same connections that reports the share of each computation that is done, from 0 to 1. Such work
     * may take the server's --long-timeout, and this client's timeout does not apply.
     */
    public Client withProgress(DoubleConsumer onProgress) {
        return new Client(transport, onWarning, onProgress, labels, conditions);
    }

    /** A client on the same connections whose answers have their {@link Labels}. */
    public Client withLabels() {
        return new Client(transport, onWarning, onProgress, true, conditions);
    }

    /** A client on the same connections whose writes fail with a 412 unless the upload has this {@link #etag}. */
    public Client ifMatch(String etag) {
        return new Client(transport, onWarning, onProgress, labels, "If-Match", etag);
    }

    /** The opposite of {@link #ifMatch}. With {@code *}, writes fail if the upload exists. */
    public Client ifNoneMatch(String etag) {
        return new Client(transport, onWarning, onProgress, labels, "If-None-Match", etag);
    }

    /** Runs any op in the catalogue. Arguments go by their names there, and null ones are left out. */
    public Tensor execute(String op, Map<String, ?> arguments, Input... inputs) {
        return run("execute", op, arguments, inputs).get(0);
    }

    /** The gradient for each input. The argument {@code outputGradient} is an {@link Input}, and ones by default. */
    public List<Tensor> gradient(String op, Map<String, ?> arguments, Input... inputs) {
        return run("gradient", op, arguments, inputs);
    }

    /** Runs several steps in one request. Returns the named outputs, or with none named, every step's. */
    public Map<String, Tensor> graph(
            Map<String, ? extends Input> inputs, List<? extends GraphStep> steps, String... outputs) {
        return Packed.unpackAll(outputsOf(inputs, steps, outputs));
    }

    /** Calls one of the server's functions. The inputs are its tensors, and any of its parameters. */
    public Map<String, Tensor> call(String name, Map<String, ? extends Input> inputs) {
        var type = new TypeReference<Reply<Map<String, Packed>>>() {};
        return Packed.unpackAll(post(transport, "functions/" + segment(name), Map.of("inputs", inputs), type));
    }

    /** The functions that this client's key may call. */
    public List<Signature> functions() {
        return get("functions", new TypeReference<Functions>() {}).functions;
    }

    /** What one function takes and gives. */
    public Signature function(String name) {
        return get("functions/" + segment(name), new TypeReference<>() {});
    }

    /** Works out an expression such as {@code max(abs(a - b))}, whose names are the keys of the inputs. */
    public Tensor evaluate(String expression, Map<String, ? extends Input> inputs) {
        return graph(inputs, List.of(Step.expression(ONLY_STEP, expression))).get(ONLY_STEP);
    }

    /**
     * What {@link #graph} gives, for each match of <code>{n}</code> in an input's name, in order of name. With
     * {@code floats}, only float arrays match.
     */
    public Map<String, Map<String, Tensor>> graphEach(
            Map<String, ? extends Input> inputs, List<? extends GraphStep> steps, boolean floats, String... outputs) {
        var request = Wire.merged(graphRequest(inputs, steps, outputs), Map.of("floats", floats));
        var matches = result(transport, "graph", labelled(request), new TypeReference<Matches>() {}).matches;
        if (matches == null) {
            throw new IllegalArgumentException("No input stands for several arrays. Put {n} in a file's or ref's name.");
        }
        var found = new LinkedHashMap<String, Map<String, Tensor>>();
        matches.forEach(match -> found.put(match.name, Packed.unpackAll(match.outputs)));
        return found;
    }

    /** What {@link #evaluate} gives, for each match of a name such as <code>m.safetensors/{n}.weight</code>. */
    public Map<String, Tensor> evaluateEach(String expression, Map<String, ? extends Input> inputs) {
        var found = new LinkedHashMap<String, Tensor>();
        var matches = graphEach(inputs, List.of(Step.expression(ONLY_STEP, expression)), false);
        matches.forEach((name, outputs) -> found.put(name, outputs.get(ONLY_STEP)));
        return found;
    }

    /** Works out an expression, and keeps its value on the server as {@link Input#ref}, whatever its size. */
    public Description store(String name, String expression, Map<String, ? extends Input> inputs) {
        var step = Step.expression(ONLY_STEP, expression).storedAs(segment(name));
        var kept = outputsOf(inputs, List.of(step)).get(ONLY_STEP);
        return new Description(name, kept.dtype(), Arrays.stream(kept.shape()).boxed().toList());
    }

    /** A graph's outputs as the bytes of a file, with their labels. CSV is in UTF-8. */
    public byte[] export(
            Format format, Map<String, ? extends Input> inputs, List<? extends GraphStep> steps, String... outputs) {
        var packed = Wire.MSGPACK.write(graphRequest(inputs, steps, outputs));
        var reply = senderOf(steps).exchange("POST", "graph", packed, headers(format.mediaType));
        format.check(reply.headers());
        return reply.body();
    }

    /** The same, to a .csv or .nc file, which is replaced only once all has arrived. The timeout does not apply. */
    public void exportFile(
            Path path, Map<String, ? extends Input> inputs, List<? extends GraphStep> steps, String... outputs) {
        var format = Format.of(path);
        var request = BodyPublishers.ofByteArray(Wire.MSGPACK.write(graphRequest(inputs, steps, outputs)));
        replace(path, draft -> {
            Transport.Reader<Long> copy = (found, body) -> {
                format.check(found);
                return body.transferTo(draft);
            };
            senderOf(steps).stream("POST", "graph", request, copy, headers(format.mediaType));
        });
    }

    /** Tells of a graph without running it. */
    public Explanation explain(
            Map<String, ? extends Input> inputs, List<? extends GraphStep> steps, String... outputs) {
        var packed = Wire.MSGPACK.write(graphRequest(inputs, steps, outputs));
        var body = transport.send("POST", "explain", packed, "Content-Type", Wire.MSGPACK_TYPE);
        return Wire.MSGPACK.read(body, new TypeReference<>() {});
    }

    /** Sums up each array in a file, a folder or an upload. */
    public Stats stats(Place place) {
        return survey("stats", place, new TypeReference<>() {});
    }

    /** Compares two files, folders or uploads, array by array. */
    public Diff diff(Place a, Place b, Diff.Options options) {
        var request = Map.of(
                "a", a, "b", b, "atol", options.atol(), "rtol", options.rtol(),
                "stripPrefix", options.stripPrefix(), "ignoreDtype", options.ignoreDtype());
        return survey("diff", request, new TypeReference<>() {});
    }

    /** The catalogue. */
    public List<Op> ops() {
        return get("ops", new TypeReference<Catalogue>() {}).ops;
    }

    /** One entry of the catalogue, by name or alias. */
    public Op op(String name) {
        return get("ops/" + segment(name), new TypeReference<>() {});
    }
}
