package opserve;

import java.util.List;

/** What a file's description has beyond a {@link Description}. Each is null where it does not apply. */
public record FileDetails(List<String> dimensionNames, String storedDtype, DType decodedDtype) {}
