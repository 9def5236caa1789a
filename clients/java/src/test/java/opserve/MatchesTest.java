package opserve;

import static opserve.LiveTest.CLIENT;
import static opserve.LiveTest.MATRIX;
import static org.junit.jupiter.api.Assertions.*;

import java.util.*;
import org.junit.jupiter.api.Test;

/** Against the same server as {@link LiveTest}. */
class MatchesTest {
    @Test
    void eachMatch() {
        CLIENT.upload("layer.10", Tensor.of(new long[] {4, 5}));
        CLIENT.upload("layer.2", MATRIX);
        var inputs = Map.of("w", Input.ref("layer.{n}"));
        for (var client : List.of(CLIENT, CLIENT.withProgress(done -> {}))) {
            var found = client.evaluateEach("size(w)", inputs);
            assertEquals(List.of("2", "10"), List.copyOf(found.keySet()));
            assertArrayEquals(new long[] {2}, found.get("10").toLongs());
            assertThrows(IllegalArgumentException.class, () -> client.evaluate("size(w)", inputs));
        }
        var floats = CLIENT.graphEach(inputs, List.of(Step.expression("y", "w")), true);
        assertEquals(Map.of("2", Map.of("y", MATRIX)), floats);
        assertThrows(IllegalArgumentException.class, () -> CLIENT.evaluateEach("1", Map.of()));
        List.of("layer.10", "layer.2").forEach(CLIENT::delete);
    }
}
