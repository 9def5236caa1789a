package opserve;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.type.TypeReference;
import java.io.BufferedReader;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.net.http.HttpHeaders;
import java.util.function.DoubleConsumer;

/** Reads server-sent events, up to the result that they end in. */
record Events(DoubleConsumer onProgress) implements Transport.Reader<byte[]> {
    private record Data(double done, int status) {}

    @Override
    public byte[] read(HttpHeaders headers, InputStream body) throws IOException {
        var lines = new BufferedReader(new InputStreamReader(body, UTF_8));
        var name = "";
        for (var line = lines.readLine(); line != null; line = lines.readLine()) {
            if (line.startsWith("event:")) {
                name = line.substring(6).strip();
            } else if (line.startsWith("data:")) {
                var data = line.substring(5).getBytes(UTF_8);
                switch (name) {
                    case "progress" -> onProgress.accept(parsed(data).done);
                    case "error" -> throw new OpserveException(parsed(data).status, headers, data, true);
                    case "result" -> {
                        return data;
                    }
                    default -> {}
                }
            }
        }
        throw new EOFException("The events ended with no result.");
    }

    private static Data parsed(byte[] data) {
        return Wire.JSON.read(data, new TypeReference<>() {});
    }
}
