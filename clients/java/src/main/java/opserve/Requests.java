package opserve;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.joining;

import com.fasterxml.jackson.core.type.TypeReference;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.net.URLEncoder;
import java.net.http.HttpRequest.BodyPublishers;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.DoubleConsumer;
import java.util.stream.Stream;
import opserve.Wire.Packed;

/** A client's settings, and how its calls become requests. */
abstract class Requests {
    record Reply<T>(T outputs) {}

    final Transport transport;
    final Consumer<String> onWarning;
    final DoubleConsumer onProgress;
    final boolean labels;
    final String[] conditions; // headers for writes: names and values by turns

    Requests(
            Transport transport, Consumer<String> onWarning, DoubleConsumer onProgress, boolean labels,
            String... conditions) {
        this.labels = labels;
        this.transport = transport;
        this.onWarning = onWarning;
        this.onProgress = onProgress;
        this.conditions = conditions;
    }

    List<Tensor> run(String route, String op, Map<String, ?> arguments, Input[] inputs) {
        if (arguments.get("store") != null) {
            throw new IllegalArgumentException("This method returns values. To keep one on the server, use store().");
        }
        var request = Wire.merged(arguments, Map.of("op", op, "inputs", inputs));
        var outputs = post(transport, route, request, new TypeReference<Reply<List<Packed>>>() {});
        return outputs.stream().map(Packed::unpack).toList();
    }

    Map<String, Packed> outputsOf(Map<String, ?> inputs, List<? extends GraphStep> steps, String... outputs) {
        var request = graphRequest(inputs, steps, outputs);
        return post(senderOf(steps), "graph", request, new TypeReference<Reply<Map<String, Packed>>>() {});
    }

    Transport senderOf(List<? extends GraphStep> steps) {
        boolean writes = steps.stream().map(Wire::fieldsOf).anyMatch(step -> step.containsKey("store"));
        return writes ? transport.forWrites() : transport;
    }

    /** For a body of msgpack. */
    String[] headers(String accept) {
        var own = Stream.of("Content-Type", Wire.MSGPACK_TYPE, "Accept", accept);
        return Stream.concat(own, Stream.of(conditions)).toArray(String[]::new);
    }

    static Map<String, ?> graphRequest(
            Map<String, ?> inputs, List<? extends GraphStep> steps, String[] outputs) {
        return Map.of("inputs", inputs, "steps", steps.stream().map(Wire::fieldsOf).toList(), "outputs", outputs);
    }

    <T> T post(Transport sender, String route, Map<String, ?> request, TypeReference<Reply<T>> type) {
        var outputs = result(sender, route, labelled(request), type).outputs;
        if (outputs == null) {
            throw new IllegalArgumentException("An input has {n} in its name. Use evaluateEach or graphEach.");
        }
        return outputs;
    }

    Map<String, ?> labelled(Map<String, ?> request) {
        return labels ? Wire.merged(request, Map.of("labels", true)) : request;
    }

    <T> T result(Transport sender, String route, Map<String, ?> request, TypeReference<T> type) {
        var packed = Wire.MSGPACK.write(request);
        var headers = headers(onProgress == null ? Wire.MSGPACK_TYPE : "text/event-stream");
        if (onProgress == null) {
            return Wire.MSGPACK.read(sender.send("POST", route, packed, headers), type);
        }
        var body = BodyPublishers.ofByteArray(packed);
        return Wire.JSON.read(sender.stream("POST", route, body, new Events(onProgress), headers), type);
    }

    <T> T survey(String route, Object request, TypeReference<T> type) {
        var packed = Wire.MSGPACK.write(request);
        if (onProgress == null) {
            return Wire.JSON.read(transport.send("POST", route, packed, headers("application/json")), type);
        }
        var body = BodyPublishers.ofByteArray(packed);
        var result = transport.stream("POST", route, body, new Events(onProgress), headers("text/event-stream"));
        return Wire.JSON.read(result, type);
    }

    <T> T get(String target, TypeReference<T> type) {
        return Wire.JSON.read(transport.send("GET", target, null), type);
    }

    static void replace(Path path, Consumer<OutputStream> write) {
        try {
            Drafts.replace(path, write);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    static String dataTarget(String name, String slice) {
        return "tensors/" + segment(name) + "/data?slice=" + escape(slice);
    }

    static String fileTarget(String path) {
        return "files/" + Arrays.stream(path.split("/", -1)).map(Requests::segment).collect(joining("/"));
    }

    static String segment(String name) {
        // Escaping cannot protect these few: proxies and routers would take them to another route.
        if (name.matches("\\.{0,2}") || name.contains("/")) {
            throw new IllegalArgumentException("\"" + name + "\" cannot be a name.");
        }
        return escape(name);
    }

    static String escape(String text) {
        return URLEncoder.encode(text, UTF_8).replace("+", "%20");
    }
}
