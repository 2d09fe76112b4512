package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/stretchr/testify/require"
)

// EnableTLS opens a TLS port with a new certificate. It returns the address, and
// what a client needs to trust it.
func (s *Server) EnableTLS() (addr string, config *tls.Config) {
	s.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(s.t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(s.t, err)
	keyBytes, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(s.t, err)

	certificatePEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	both := append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes}), certificatePEM...)
	file, port := filepath.Join(s.dir, "tls.pem"), FreePort(s.t)
	require.NoError(s.t, os.WriteFile(file, both, 0o600))
	s.Do("config", "set", "tls-auth-clients", "no")
	s.Do("config", "set", "tls-cert-file", file)
	s.Do("config", "set", "tls-key-file", file)
	s.Do("config", "set", "tls-port", port)

	config = &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	require.True(s.t, config.RootCAs.AppendCertsFromPEM(certificatePEM))
	return fmt.Sprint("127.0.0.1:", port), config
}
