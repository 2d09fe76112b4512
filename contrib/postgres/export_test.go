package tierpg

// These let pgbench run the statements that the package sends.
const (
	LookSQL = lookSQL
	SaveSQL = saveSQL
)
