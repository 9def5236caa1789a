package opserve;

import static java.nio.file.StandardCopyOption.ATOMIC_MOVE;
import static java.nio.file.StandardOpenOption.CREATE_NEW;
import static java.nio.file.StandardOpenOption.WRITE;

import java.io.IOException;
import java.io.OutputStream;
import java.nio.channels.Channels;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFileAttributeView;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.Set;
import java.util.UUID;
import java.util.function.Consumer;

/** Writing a file whole or not at all. */
final class Drafts {
    private Drafts() {}

    /** Has a draft written. If that goes well, the draft takes the place and the mode of the file at the path. */
    static void replace(Path path, Consumer<OutputStream> write) throws IOException {
        boolean exists = Files.exists(path);
        if (exists && !Files.isRegularFile(path)) {
            throw new IOException(path + " is not a regular file, so a download cannot replace it.");
        }
        var target = exists ? path.toRealPath() : path; // a link goes on pointing at the file
        var draft = target.resolveSibling(".opserve-" + UUID.randomUUID() + ".part");
        boolean hasMode = exists && Files.getFileAttributeView(target, PosixFileAttributeView.class) != null;
        try {
            try (var file = hasMode ? createPrivately(draft) : FileChannel.open(draft, CREATE_NEW, WRITE)) {
                if (hasMode) {
                    Files.setPosixFilePermissions(draft, Files.getPosixFilePermissions(target));
                }
                write.accept(Channels.newOutputStream(file));
                file.force(true);
            }
            Files.move(draft, target, ATOMIC_MOVE);
        } finally {
            Files.deleteIfExists(draft);
        }
    }

    private static FileChannel createPrivately(Path path) throws IOException {
        var ownerOnly = PosixFilePermissions.asFileAttribute(PosixFilePermissions.fromString("rw-------"));
        return FileChannel.open(path, Set.of(CREATE_NEW, WRITE), ownerOnly);
    }
}
