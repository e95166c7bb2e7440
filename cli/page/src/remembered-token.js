// Runs on the page that a browser gets for an address without the token, as after a reload or from a link.
// If this browser has opened the page before, it goes on to that address with the token that it had then.

const token = localStorage.getItem("token");
if (token && !location.search) location.replace(`/?token=${encodeURIComponent(token)}${location.hash}`);
