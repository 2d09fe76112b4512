// Package realtypes tests the cache with the types that services really store. It is a module
// of its own, so that the library does not depend on theirs.
package realtypes
