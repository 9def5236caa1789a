package opserve;

import static opserve.LiveTest.CLIENT;
import static org.junit.jupiter.api.Assertions.*;

import java.util.*;
import org.junit.jupiter.api.Test;

/** Against the same server as {@link LiveTest}. */
class SurveysTest {
    @Test
    void stats() {
        var shares = new ArrayList<Double>();
        for (var client : List.of(CLIENT, CLIENT.withProgress(shares::add))) {
            var grid = client.stats(Input.file("grid.npy")).arrays().get(0);
            assertEquals(List.of(0, 5.5, 11), List.of(grid.least(), grid.mean(), grid.greatest()));
            assertEquals(List.of(3L, 4L), grid.shape());
        }
        assertEquals(1, shares.get(shares.size() - 1));
        assertEquals(4, CLIENT.stats(Input.file("z-packed").withDecoding(false)).arrays().get(0).greatest());
        var refusal = assertThrows(OpserveException.class, () -> CLIENT.stats(Input.ref("absent")));
        assertEquals("tensor_not_found", refusal.code());
    }

    @Test
    void diff() {
        var upload = Input.ref("java-survey");
        CLIENT.upload(upload.ref(), Tensor.of(new float[] {0.5f, Float.POSITIVE_INFINITY}));
        var row = CLIENT.diff(upload, Input.file("z-packed"), Diff.Options.EXACT).arrays().get(0);
        assertEquals(
                List.of("different", List.of(1L), Double.POSITIVE_INFINITY),
                List.of(row.verdict(), row.at(), row.largest()));
        CLIENT.upload(upload.ref(), Tensor.of(new int[] {1, 2}));
        var loose = Diff.Options.EXACT.withTolerance(0.5, 0).ignoringDtype();
        assertEquals("close", CLIENT.diff(upload, Input.file("z-packed"), loose).arrays().get(0).verdict());
        CLIENT.delete(upload.ref());
    }
}
