package opserve;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.http.HttpHeaders;
import java.nio.file.Path;
import java.util.Locale;

/** A kind of file that the server can answer with. */
public enum Format {
    CSV("text/csv", ".csv"), NETCDF("application/x-netcdf", ".nc");

    final String mediaType;
    private final String suffix;

    Format(String mediaType, String suffix) {
        this.mediaType = mediaType;
        this.suffix = suffix;
    }

    /** A server that does not know a format answers in another. */
    void check(HttpHeaders reply) {
        var found = reply.firstValue("Content-Type").orElse("");
        if (!found.startsWith(mediaType)) {
            var fault = "The server answered with " + found + ", and not " + mediaType + ". It may be too old for that.";
            throw new UncheckedIOException(new IOException(fault));
        }
    }

    static Format of(Path path) {
        for (var format : values()) {
            if (path.toString().toLowerCase(Locale.ROOT).endsWith(format.suffix)) {
                return format;
            }
        }
        throw new IllegalArgumentException("The name of " + path + " must end in .csv or .nc, which gives its format.");
    }
}
