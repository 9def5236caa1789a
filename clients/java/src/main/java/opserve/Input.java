package opserve;

import static com.fasterxml.jackson.annotation.JsonInclude.Include.NON_NULL;

import com.fasterxml.jackson.annotation.JsonInclude;
import com.fasterxml.jackson.annotation.JsonValue;

/** What an op reads: a {@link Tensor}, an upload, a file, a bare number or text. */
public sealed interface Input permits Tensor, Input.Ref, Input.File, Input.Bare, Input.Text, Input.Flag {
    /** The upload of this name. */
    static Ref ref(String name) {
        return new Ref(name, null);
    }

    /** The array at this path under the server's --data. */
    static File file(String path) {
        return new File(path, null, null);
    }

    /** A bare number, such as {@code 2} or {@code 0.5}. It follows the dtype of the tensors beside it. */
    static Bare number(Number value) {
        return new Bare(value);
    }

    /** A function's parameter, or in a graph a selection's bound, such as {@code 2020-03}. */
    static Text text(String value) {
        return new Text(value);
    }

    /** A bare true or false. */
    static Flag flag(boolean value) {
        return new Flag(value);
    }

    @JsonInclude(NON_NULL)
    record Ref(String ref, String slice) implements Input, Place {
        /** A part of the whole upload, by NumPy's basic slicing, such as {@code 0:10,:,5}. */
        public Ref withSlice(String slice) {
            return new Ref(ref, slice);
        }
    }

    @JsonInclude(NON_NULL)
    record File(String file, String slice, Boolean decode) implements Input, Place {
        /** A part of the whole array, as in {@link Ref#withSlice}. */
        public File withSlice(String slice) {
            return new File(file, slice, decode);
        }

        /** Whether to apply the fill value, scale and offset. Unset, they are, but what is ambiguous is refused. */
        public File withDecoding(boolean decode) {
            return new File(file, slice, decode);
        }
    }

    record Bare(@JsonValue Number value) implements Input {}

    record Text(@JsonValue String value) implements Input {}

    record Flag(@JsonValue boolean value) implements Input {}
}
