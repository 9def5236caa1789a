package opserve;

import java.util.Map;

/**
 * What a graph would give and take.
 *
 * @param outputs each one's dtype and shape, in which a length of -1 depends on the data
 * @param passes the most times that each input is read
 * @param memory the most bytes that the work would hold
 */
public record Explanation(Map<String, Description> outputs, Map<String, Integer> passes, long memory) {}
