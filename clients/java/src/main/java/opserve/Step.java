package opserve;

import java.util.List;
import java.util.Map;

/** One op in a graph. Its inputs are names of the graph's inputs and of earlier steps. */
public record Step(String name, String op, Map<String, ?> arguments, List<String> inputs) {
    public Step(String name, String op, Map<String, ?> arguments, String... inputs) {
        this(name, op, arguments, List.of(inputs));
    }

    /** A step that is written as text, such as {@code max(abs(a - b))}. */
    public static Step expression(String name, String text) {
        return new Step(name, "", Map.of("expression", text));
    }

    /** The same step, with its value kept as the upload of this name. It is then left out of a graph's outputs. */
    public Step storedAs(String upload) {
        return new Step(name, op, Wire.merged(arguments, Map.of("store", upload)), inputs);
    }
}
