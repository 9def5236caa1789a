package opserve;

import java.util.List;
import java.util.Map;

/**
 * What one of the server's functions takes and gives.
 *
 * @param inputs each one's dtype and shape, in which a length of -1 is any size
 * @param parameters each one's default: a Number, a Boolean or a String
 */
public record Signature(
        String name, String summary, Map<String, Description> inputs, Map<String, Object> parameters,
        List<String> outputs) {}
