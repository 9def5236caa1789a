package opserve;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.joining;

import com.fasterxml.jackson.annotation.JsonAlias;
import com.fasterxml.jackson.core.type.TypeReference;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.lang.System.Logger.Level;
import java.net.URI;
import java.net.URLEncoder;
import java.net.http.HttpClient;
import java.net.http.HttpRequest.BodyPublishers;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.function.DoubleConsumer;
import java.util.function.Function;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import opserve.Wire.Packed;

/**
 * A client of one server. It is immutable, keeps its connections open, and is meant to be shared between threads.
 *
 * <p>A refusal is an {@link OpserveException}. A network fault, a timeout or an interrupt is an
 * {@link UncheckedIOException}.
 */
public final class Client {
    private record Reply<T>(T outputs) {}

    private record Match(String name, Map<String, Packed> outputs) {}

    private record Matches(List<Match> matches) {}

    private record Catalogue(List<Op> ops) {}

    private record Functions(List<Signature> functions) {}

    private record Page(
            @JsonAlias({"tensors", "files"}) List<Description> entries, List<Unreadable> unreadable,
            String next) {
        Page {
            unreadable = Objects.requireNonNullElse(unreadable, List.of());
        }
    }

    private static final int PAGE_SIZE = 1000;
    private static final String ONLY_STEP = "the expression";
    // A call to 0.0.0.0 stays on this machine too.
    private static final Pattern LOOPBACK =
            Pattern.compile("(?i)localhost\\.?|127(\\.\\d+){3}|0\\.0\\.0\\.0|\\[([0:]+1?|::ffff:127(\\.\\d+){3})]");

    private final Transport transport;
    private final Consumer<String> onWarning;
    private final DoubleConsumer onProgress;
    private final boolean labels;
    private final String[] conditions; // headers for writes: names and values by turns

    private Client(
            Transport transport, Consumer<String> onWarning, DoubleConsumer onProgress, boolean labels,
            String... conditions) {
        this.labels = labels;
        this.transport = transport;
        this.onWarning = onWarning;
        this.onProgress = onProgress;
        this.conditions = conditions;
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

    /** Keeps a tensor on the server, for use as {@link Input#ref}. It replaces any other of that name. */
    public Description upload(String name, Tensor tensor) {
        if (!tensor.labels().equals(Labels.NONE)) {
            var packed = Wire.MSGPACK.write(tensor);
            var headers = headers("application/json");
            var reply = transport.forWrites().send("PUT", "tensors/" + segment(name), packed, headers);
            return Wire.JSON.read(reply, new TypeReference<>() {});
        }
        var shape = Arrays.stream(tensor.shape()).mapToObj(Long::toString).collect(joining(","));
        var target = "tensors/" + segment(name) + "?dtype=" + tensor.dtype() + "&shape=" + shape;
        var reply = transport.forWrites().send("PUT", target, tensor.bytes, conditions);
        return Wire.JSON.read(reply, new TypeReference<>() {});
    }

    /** Uploads a .npy or ND4J file as it is read. The timeout does not apply. */
    public Description uploadFile(String name, Path file) throws FileNotFoundException {
        Transport.Reader<byte[]> whole = (headers, body) -> body.readAllBytes();
        var target = "tensors/" + segment(name);
        var reply = transport.forWrites().stream("PUT", target, BodyPublishers.ofFile(file), whole, conditions);
        return Wire.JSON.read(reply, new TypeReference<>() {});
    }

    /**
     * Writes an upload of any size, or a slice, as a .npy file. A file at the path is replaced only once all has
     * arrived, and keeps its mode. The timeout does not apply.
     */
    public void downloadFile(Input.Ref upload, Path path) {
        replace(path, draft -> downloadTo(upload, draft));
    }

    /** Streams an upload, or a slice, in the .npy format while it arrives. The timeout does not apply. */
    public void downloadTo(Input.Ref upload, OutputStream file) {
        var target = dataTarget(upload.ref(), Objects.requireNonNullElse(upload.slice(), ""));
        Transport.Reader<Long> copy = (headers, body) -> body.transferTo(file);
        transport.stream("GET", target, BodyPublishers.noBody(), copy, "Accept", "application/x-npy");
    }

    /** What names an upload's present version, for {@link #ifMatch}. */
    public String etag(String name) {
        return transport.exchange("GET", "tensors/" + segment(name), null).headers().firstValue("ETag").orElseThrow();
    }

    public Description describe(String name) {
        return get("tensors/" + segment(name), new TypeReference<>() {});
    }

    public Tensor download(String name) {
        return download(name, "");
    }

    /** A part of an upload, by NumPy's basic slicing, such as {@code 0:10,:,5}. */
    public Tensor download(String name, String slice) {
        var target = dataTarget(name, slice) + (labels ? "&labels=true" : "");
        var body = transport.send("GET", target, null, "Accept", Wire.MSGPACK_TYPE);
        return Wire.MSGPACK.read(body, new TypeReference<Packed>() {}).unpack();
    }

    public void delete(String name) {
        transport.forWrites().send("DELETE", "tensors/" + segment(name), null, conditions);
    }

    /** The uploads whose names start with the prefix, in order of name, fetched a page at a time. */
    public Stream<Description> tensors(String prefix) {
        return tensors(prefix, "", PAGE_SIZE);
    }

    /** The same, starting after a name, with this many entries in each request. */
    public Stream<Description> tensors(String prefix, String after, int pageSize) {
        return list("tensors", prefix, after, pageSize);
    }

    /** The arrays under the server's --data, listed as {@link #tensors} lists the uploads. */
    public Stream<Description> files(String prefix) {
        return files(prefix, "", PAGE_SIZE);
    }

    public Stream<Description> files(String prefix, String after, int pageSize) {
        return list("files", prefix, after, pageSize);
    }

    /** The arrays that {@link #files} leaves out, and warns of. */
    public Stream<Unreadable> unreadableFiles(String prefix) {
        return pages("files", prefix, "", PAGE_SIZE).flatMap(page -> page.unreadable.stream());
    }

    public Description describeFile(String path) {
        return get(fileTarget(path), new TypeReference<>() {});
    }

    private static void replace(Path path, Consumer<OutputStream> write) {
        try {
            Drafts.replace(path, write);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private static String dataTarget(String name, String slice) {
        return "tensors/" + segment(name) + "/data?slice=" + escape(slice);
    }

    private static String fileTarget(String path) {
        return "files/" + Arrays.stream(path.split("/", -1)).map(Client::segment).collect(joining("/"));
    }

    private Stream<Description> list(String kind, String prefix, String after, int pageSize) {
        return pages(kind, prefix, after, pageSize).flatMap(page -> {
            page.unreadable.forEach(each -> onWarning.accept(each.detail()));
            return page.entries.stream();
        });
    }

    private Stream<Page> pages(String kind, String prefix, String after, int pageSize) {
        var target = kind + "?prefix=" + escape(prefix) + "&limit=" + pageSize + "&after=";
        Function<String, Page> fetch = name -> get(target + escape(name), new TypeReference<Page>() {});
        return Stream.iterate(
                fetch.apply(after), Objects::nonNull, page -> page.next == null ? null : fetch.apply(page.next));
    }

    private List<Tensor> run(String route, String op, Map<String, ?> arguments, Input[] inputs) {
        if (arguments.get("store") != null) {
            throw new IllegalArgumentException("This method returns values. To keep one on the server, use store().");
        }
        var request = Wire.merged(arguments, Map.of("op", op, "inputs", inputs));
        var outputs = post(transport, route, request, new TypeReference<Reply<List<Packed>>>() {});
        return outputs.stream().map(Packed::unpack).toList();
    }

    private Map<String, Packed> outputsOf(Map<String, ?> inputs, List<? extends GraphStep> steps, String... outputs) {
        var request = graphRequest(inputs, steps, outputs);
        return post(senderOf(steps), "graph", request, new TypeReference<Reply<Map<String, Packed>>>() {});
    }

    private Transport senderOf(List<? extends GraphStep> steps) {
        boolean writes = steps.stream().map(Wire::fieldsOf).anyMatch(step -> step.containsKey("store"));
        return writes ? transport.forWrites() : transport;
    }

    /** For a body of msgpack. */
    private String[] headers(String accept) {
        var own = Stream.of("Content-Type", Wire.MSGPACK_TYPE, "Accept", accept);
        return Stream.concat(own, Stream.of(conditions)).toArray(String[]::new);
    }

    private static Map<String, ?> graphRequest(
            Map<String, ?> inputs, List<? extends GraphStep> steps, String[] outputs) {
        return Map.of("inputs", inputs, "steps", steps.stream().map(Wire::fieldsOf).toList(), "outputs", outputs);
    }

    private <T> T post(Transport sender, String route, Map<String, ?> request, TypeReference<Reply<T>> type) {
        var outputs = result(sender, route, labelled(request), type).outputs;
        if (outputs == null) {
            throw new IllegalArgumentException("An input has {n} in its name. Use evaluateEach or graphEach.");
        }
        return outputs;
    }

    private Map<String, ?> labelled(Map<String, ?> request) {
        return labels ? Wire.merged(request, Map.of("labels", true)) : request;
    }

    private <T> T result(Transport sender, String route, Map<String, ?> request, TypeReference<T> type) {
        var packed = Wire.MSGPACK.write(request);
        var headers = headers(onProgress == null ? Wire.MSGPACK_TYPE : "text/event-stream");
        if (onProgress == null) {
            return Wire.MSGPACK.read(sender.send("POST", route, packed, headers), type);
        }
        var body = BodyPublishers.ofByteArray(packed);
        return Wire.JSON.read(sender.stream("POST", route, body, new Events(onProgress), headers), type);
    }

    private <T> T survey(String route, Object request, TypeReference<T> type) {
        var packed = Wire.MSGPACK.write(request);
        if (onProgress == null) {
            return Wire.JSON.read(transport.send("POST", route, packed, headers("application/json")), type);
        }
        var body = BodyPublishers.ofByteArray(packed);
        var result = transport.stream("POST", route, body, new Events(onProgress), headers("text/event-stream"));
        return Wire.JSON.read(result, type);
    }

    private <T> T get(String target, TypeReference<T> type) {
        return Wire.JSON.read(transport.send("GET", target, null), type);
    }

    private static String segment(String name) {
        // Escaping cannot protect these few: proxies and routers would take them to another route.
        if (name.matches("\\.{0,2}") || name.contains("/")) {
            throw new IllegalArgumentException("\"" + name + "\" cannot be a name.");
        }
        return escape(name);
    }

    private static String escape(String text) {
        return URLEncoder.encode(text, UTF_8).replace("+", "%20");
    }
}
