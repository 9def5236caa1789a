package opserve;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.type.TypeReference;
import java.io.Serializable;
import java.io.UncheckedIOException;
import java.net.http.HttpHeaders;
import java.util.Objects;

/** A reply that is not a success. One from a proxy has no code, and the start of its body as the detail. */
public final class OpserveException extends RuntimeException {
    private static final long serialVersionUID = 1;

    private record Problem(String title, String code, String detail, String field) implements Serializable {}

    private final int status;
    private final Problem problem;
    private final String requestId;

    OpserveException(int status, HttpHeaders headers, byte[] body, boolean isProblem) {
        this.status = status;
        problem = readProblem(body, isProblem);
        requestId = headers.firstValue("X-Request-Id").orElse(null);
    }

    private static Problem readProblem(byte[] body, boolean isProblem) {
        var page = new Problem("HTTP error", null, "%.200s".formatted(new String(body, UTF_8).strip()), null);
        if (!isProblem) {
            return page;
        }
        try {
            return Objects.requireNonNullElse(Wire.JSON.read(body, new TypeReference<Problem>() {}), page);
        } catch (UncheckedIOException mislabelled) {
            return page;
        }
    }

    public int status() {
        return status;
    }

    public String title() {
        return problem.title;
    }

    /** A stable name for the fault, such as {@code invalid_axis}, or null. */
    public String code() {
        return problem.code;
    }

    public String detail() {
        return problem.detail;
    }

    /** The field at fault, such as {@code inputs[0].shape}, or null. */
    public String field() {
        return problem.field;
    }

    /** What to search the server's log for, or null. */
    public String requestId() {
        return requestId;
    }

    @Override
    public String getMessage() {
        var place = field() == null ? "" : " at " + field();
        return status + " " + (code() == null ? title() : code()) + place + ": " + detail();
    }
}
