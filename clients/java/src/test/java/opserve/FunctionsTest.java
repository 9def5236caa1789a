package opserve;

import static opserve.LiveTest.CLIENT;
import static opserve.LiveTest.MATRIX;
import static org.junit.jupiter.api.Assertions.*;

import java.util.*;
import org.junit.jupiter.api.Test;

/** Against the same server as {@link LiveTest}. */
class FunctionsTest {
    @Test
    void call() {
        var shares = new ArrayList<Double>();
        var inputs = Map.of("x", MATRIX, "k", Input.number(2), "scale", Input.number(0.5), "smallest", Input.flag(true));
        for (var client : List.of(CLIENT, CLIENT.withProgress(shares::add))) {
            var found = client.call("best", inputs);
            assertArrayEquals(new long[] {0, 1, 1, 0}, found.get("places").toLongs());
            assertArrayEquals(new float[] {0, 0.5f, 0, 1.5f}, found.get("values").toFloats());
        }
        assertEquals(1, shares.get(shares.size() - 1));
        assertEquals(42, CLIENT.call("constant", Map.of()).get("answer").toLongs()[0]);
        assertEquals("function_not_found", assertThrows(OpserveException.class, () -> CLIENT.call("no", inputs)).code());
    }

    @Test
    void textIsAnInput() {
        var labels = Labels.of("time").withCoordinates("time", List.of("2020-02-01", "2020-02-02"));
        var inputs = Map.of("t", Tensor.of(new float[] {1, 3}).withLabels(labels), "start", Input.text("2020-02-02"));
        var part = CLIENT.withLabels().call("since", inputs).get("part");
        assertEquals(Map.of("time", List.of("2020-02-02T00:00:00")), part.labels().coordinates());
        assertEquals(part, CLIENT.withLabels().evaluate("sel(t, time=slice(start, None))", inputs));
    }

    @Test
    void signatures() {
        var best = CLIENT.function("best");
        assertEquals(List.of(-1L, 3L), best.inputs().get("x").shape());
        assertEquals(Map.of("k", 1, "scale", 1.0, "smallest", false), best.parameters());
        assertTrue(CLIENT.functions().contains(best));
    }
}
