import ssl

import trustme


class Authority:
    def __init__(self, *extra_names):
        self.ca = trustme.CA()
        self.certificate = self.ca.issue_cert("localhost", "127.0.0.1", "::1", *extra_names)

    def server(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.certificate.configure_cert(context)
        return context

    def client(self, kind=ssl.SSLContext):
        context = kind(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=self.ca.cert_pem.bytes().decode())
        return context

    def write(self, folder):
        """The paths of the authority's certificate, and of the server's key and chain."""
        self.ca.cert_pem.write_to_path(folder / "ca.pem")
        self.certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        return folder / "ca.pem", folder / "server.pem"
