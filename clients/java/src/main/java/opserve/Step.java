package opserve;

import java.util.List;
import java.util.Map;

/** One op in a graph. Its inputs are names of the graph's inputs and of earlier steps. */
public record Step(String name, String op, Map<String, ?> arguments, List<String> inputs, String store)
        implements GraphStep {
    public Step(String name, String op, Map<String, ?> arguments, List<String> inputs) {
        this(name, op, arguments, inputs, null);
    }

    public Step(String name, String op, Map<String, ?> arguments, String... inputs) {
        this(name, op, arguments, List.of(inputs));
    }

    @Override
    public Step storedAs(String upload) {
        return new Step(name, op, arguments, inputs, upload);
    }

    /** A step that is written as text, such as {@code max(abs(a - b))}. */
    public static Expression expression(String name, String text) {
        return new Expression(name, text, null);
    }

    public record Expression(String name, String text, String store) implements GraphStep {
        @Override
        public Expression storedAs(String upload) {
            return new Expression(name, text, upload);
        }
    }
}
