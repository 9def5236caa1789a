package opserve;

/** What an op reads: a {@link Tensor}, an upload or a file. */
public sealed interface Input permits Tensor, Input.Ref, Input.File {
    /** The upload of this name. */
    static Ref ref(String name) {
        return new Ref(name, null);
    }

    /** The array at this path under the server's --data. */
    static File file(String path) {
        return new File(path, null);
    }

    record Ref(String ref, String slice) implements Input {
        /** A part of the whole upload, by NumPy's basic slicing, such as {@code 0:10,:,5}. */
        public Ref withSlice(String slice) {
            return new Ref(ref, slice);
        }
    }

    record File(String file, String slice) implements Input {
        /** A part of the whole array, as in {@link Ref#withSlice}. */
        public File withSlice(String slice) {
            return new File(file, slice);
        }
    }
}
