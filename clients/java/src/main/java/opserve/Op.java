package opserve;

import java.util.List;
import java.util.Map;

/**
 * An entry of the catalogue.
 *
 * @param opNum ND4J's number within the family, or null
 * @param arguments a JSON Schema
 * @param example a JSON body for POST /v1/execute
 */
public record Op(
        String name, List<String> aliases, String family, Integer opNum, String onnxName, List<String> tensorflowNames,
        String summary, Inputs inputs, String returns, String edges, String gradient,
        Map<String, Object> arguments, Map<String, Object> example) {
    public record Inputs(List<Integer> counts, List<String> dtypes) {}
}
