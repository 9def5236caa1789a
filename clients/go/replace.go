package opserve

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
)

// replaceFile has write fill a draft. If that goes well, the draft takes the place and the mode of the file at path.
func replaceFile(path string, write func(io.Writer) error) error {
	old, err := os.Stat(path)
	mode := fs.FileMode(0o666)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !old.Mode().IsRegular():
		return fmt.Errorf("opserve: %s is not a regular file, so a download cannot replace it", path)
	default:
		mode = old.Mode().Perm()
		// A link goes on pointing at the file.
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
	}
	name := filepath.Join(filepath.Dir(path), fmt.Sprintf(".opserve-%x.part", rand.Uint64()))
	draft, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	defer os.Remove(name)
	defer draft.Close()
	if old != nil {
		// The umask may have taken bits away.
		if err := draft.Chmod(mode); err != nil {
			return err
		}
	}
	if err := write(draft); err != nil {
		return err
	}
	if err := errors.Join(draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(name, path)
}
