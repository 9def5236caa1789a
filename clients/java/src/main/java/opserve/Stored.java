package opserve;

import static java.util.stream.Collectors.joining;

import com.fasterxml.jackson.annotation.JsonAlias;
import com.fasterxml.jackson.core.type.TypeReference;
import java.io.FileNotFoundException;
import java.io.OutputStream;
import java.net.http.HttpRequest.BodyPublishers;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.function.DoubleConsumer;
import java.util.function.Function;
import java.util.stream.Stream;
import opserve.Wire.Packed;

/** The calls of a {@link Client} about what its server holds: uploads and files. */
public abstract sealed class Stored extends Requests permits Client {
    private record Page(
            @JsonAlias({"tensors", "files"}) List<Description> entries, List<Unreadable> unreadable,
            String next) {
        Page {
            unreadable = Objects.requireNonNullElse(unreadable, List.of());
        }
    }

    private static final int PAGE_SIZE = 1000;

    Stored(
            Transport transport, Consumer<String> onWarning, DoubleConsumer onProgress, boolean labels,
            String... conditions) {
        super(transport, onWarning, onProgress, labels, conditions);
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
}
