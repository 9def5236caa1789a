package opserve;

/** A step of a graph: one op, or an expression. */
public sealed interface GraphStep permits Step, Step.Expression {
    String name();

    /** The upload that keeps the step's value, or null. */
    String store();

    /** The same step, with its value kept as the upload of this name. It is then left out of a graph's outputs. */
    GraphStep storedAs(String upload);
}
