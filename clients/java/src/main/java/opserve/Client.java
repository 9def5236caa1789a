package opserve;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.joining;

import com.fasterxml.jackson.annotation.JsonAlias;
import com.fasterxml.jackson.core.type.TypeReference;
import java.io.FileNotFoundException;
import java.io.OutputStream;
import java.lang.System.Logger.Level;
import java.net.URLEncoder;
import java.net.http.HttpClient;
import java.net.http.HttpRequest.BodyPublishers;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.function.DoubleConsumer;
import java.util.function.Function;
import java.util.stream.Stream;
import opserve.Wire.Packed;

/**
 * A client of one server. It is immutable, keeps its connections open, and is meant to be shared between threads.
 *
 * <p>A refusal is an {@link OpserveException}. A network fault, a timeout or an interrupt is an
 * {@link java.io.UncheckedIOException}.
 */
public final class Client {
    private record Reply<T>(T outputs) {}

    private record Catalogue(List<Op> ops) {}

    private record Page(
            @JsonAlias({"tensors", "files"}) List<Description> entries, List<Unreadable> unreadable,
            String next) {
        Page {
            unreadable = Objects.requireNonNullElse(unreadable, List.of());
        }
    }

    private static final int PAGE_SIZE = 1000;
    private static final String ONLY_STEP = "the expression";

    private final Transport transport;
    private final Boolean decode;
    private final DoubleConsumer onProgress;
    private final String[] conditions; // headers for writes: names and values by turns

    private Client(Transport transport, Boolean decode, DoubleConsumer onProgress, String... conditions) {
        this.transport = transport;
        this.decode = decode;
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

        /** Told of an answer that may not be the one meant, and of what a listing leaves out. By default, a log. */
        public Builder onWarning(Consumer<String> onWarning) {
            this.onWarning = onWarning;
            return this;
        }

        public Client build() {
            var chosen = http != null ? http : HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
            return new Client(new Transport(chosen, url, apiKey, timeout, retries, onWarning), null, null);
        }
    }

    /**
     * A client on the same connections that does, or does not, apply the fill value, scale and offset of the files that
     * it names. Otherwise that is done for NetCDF and HDF5, but not for Zarr.
     */
    public Client withDecode(boolean decode) {
        return new Client(transport, decode, onProgress, conditions);
    }

    /**
     * A client on the same connections that reports the share of each computation that is done, from 0 to 1. Such work
     * may take the server's --long-timeout, and this client's timeout does not apply.
     */
    public Client withProgress(DoubleConsumer onProgress) {
        return new Client(transport, decode, onProgress, conditions);
    }

    /** A client on the same connections whose writes fail with a 412 unless the upload has this {@link #etag}. */
    public Client ifMatch(String etag) {
        return new Client(transport, decode, onProgress, "If-Match", etag);
    }

    /** The opposite of {@link #ifMatch}. With {@code *}, writes fail if the upload exists. */
    public Client ifNoneMatch(String etag) {
        return new Client(transport, decode, onProgress, "If-None-Match", etag);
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
    public Map<String, Tensor> graph(Map<String, ? extends Input> inputs, List<Step> steps, String... outputs) {
        var tensors = new LinkedHashMap<String, Tensor>();
        outputsOf(inputs, steps, outputs).forEach((name, packed) -> {
            if (packed.ref() == null) {
                tensors.put(name, packed.unpack());
            }
        });
        return tensors;
    }

    /** Works out an expression such as {@code max(abs(a - b))}, whose names are the keys of the inputs. */
    public Tensor evaluate(String expression, Map<String, ? extends Input> inputs) {
        return graph(inputs, List.of(Step.expression(ONLY_STEP, expression))).get(ONLY_STEP);
    }

    /** Works out an expression, and keeps its value on the server as {@link Input#ref}, whatever its size. */
    public Description store(String name, String expression, Map<String, ? extends Input> inputs) {
        var step = Step.expression(ONLY_STEP, expression).storedAs(segment(name));
        var kept = outputsOf(inputs, List.of(step)).get(ONLY_STEP);
        return new Description(name, kept.dtype(), Arrays.stream(kept.shape()).boxed().toList(), null, null, null);
    }

    /** Tells of a graph without running it. */
    public Explanation explain(Map<String, ? extends Input> inputs, List<Step> steps, String... outputs) {
        var packed = Wire.MSGPACK.write(graphRequest(inputs, steps, outputs), decode);
        var body = transport.send("POST", "explain", packed, "Content-Type", Wire.MSGPACK_TYPE);
        return Wire.MSGPACK.read(body, new TypeReference<>() {});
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
        var shape = Arrays.stream(tensor.shape()).mapToObj(Long::toString).collect(joining(","));
        var target = "tensors/" + segment(name) + "?dtype=" + tensor.dtype() + "&shape=" + shape;
        return Wire.JSON.read(transport.send("PUT", target, tensor.bytes, conditions), new TypeReference<>() {});
    }

    /** Uploads a .npy or ND4J file as it is read. The timeout does not apply. */
    public Description uploadFile(String name, Path file) throws FileNotFoundException {
        Transport.Reader<byte[]> whole = (headers, body) -> body.readAllBytes();
        var reply = transport.stream("PUT", "tensors/" + segment(name), BodyPublishers.ofFile(file), whole, conditions);
        return Wire.JSON.read(reply, new TypeReference<>() {});
    }

    /** Writes an upload of any size, or a slice, as a .npy file while it arrives. The timeout does not apply. */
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
        var body = transport.send("GET", dataTarget(name, slice), null, "Accept", Wire.MSGPACK_TYPE);
        return Wire.MSGPACK.read(body, new TypeReference<Packed>() {}).unpack();
    }

    public void delete(String name) {
        transport.send("DELETE", "tensors/" + segment(name), null, conditions);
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

    public FileDetails fileDetails(String path) {
        return get(fileTarget(path), new TypeReference<>() {});
    }

    private static String dataTarget(String name, String slice) {
        return "tensors/" + segment(name) + "/data?slice=" + escape(slice);
    }

    private static String fileTarget(String path) {
        return "files/" + Arrays.stream(path.split("/", -1)).map(Client::segment).collect(joining("/"));
    }

    private Stream<Description> list(String kind, String prefix, String after, int pageSize) {
        return pages(kind, prefix, after, pageSize).flatMap(page -> {
            page.unreadable.forEach(each -> transport.onWarning().accept(each.detail()));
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
        return post(route, request, new TypeReference<Reply<List<Packed>>>() {}).stream().map(Packed::unpack).toList();
    }

    private Map<String, Packed> outputsOf(Map<String, ? extends Input> inputs, List<Step> steps, String... outputs) {
        return post("graph", graphRequest(inputs, steps, outputs), new TypeReference<Reply<Map<String, Packed>>>() {});
    }

    private static Map<String, ?> graphRequest(Map<String, ?> inputs, List<Step> steps, String[] outputs) {
        var request = new HashMap<String, Object>(Map.of("inputs", inputs));
        request.put("steps", steps.stream().map(Client::flatten).toList());
        request.put("outputs", outputs.length == 0 ? null : outputs);
        return request;
    }

    private <T> T post(String route, Map<String, ?> request, TypeReference<Reply<T>> type) {
        var packed = Wire.MSGPACK.write(request, decode);
        var accept = onProgress == null ? Wire.MSGPACK_TYPE : "text/event-stream";
        var own = Stream.of("Content-Type", Wire.MSGPACK_TYPE, "Accept", accept);
        var headers = Stream.concat(own, Stream.of(conditions)).toArray(String[]::new);
        if (onProgress == null) {
            return Wire.MSGPACK.read(transport.send("POST", route, packed, headers), type).outputs;
        }
        var body = BodyPublishers.ofByteArray(packed);
        return Wire.JSON.read(transport.stream("POST", route, body, new Events(onProgress), headers), type).outputs;
    }

    private <T> T get(String target, TypeReference<T> type) {
        return Wire.JSON.read(transport.send("GET", target, null), type);
    }

    private static Map<String, Object> flatten(Step step) {
        return Wire.merged(step.arguments(), Map.of("name", step.name(), "op", step.op(), "inputs", step.inputs()));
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
