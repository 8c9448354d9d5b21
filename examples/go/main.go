// Shop is a product service with a Redis cache. Its first argument picks the defence.
package main

import (
	"context"
	"errors"
	"log"
	"maps"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// timeout bounds a request, and a load that several requests share.
const timeout = 10 * time.Second

// An endpoint returns the JSON to send, or errNotFound if there is no such product.
type endpoint func(s *shop, ctx context.Context, id int64) ([]byte, error)

var defences = map[string]endpoint{
	"naive":                (*shop).naive,
	"mutex":                (*shop).mutex,
	"singleflight":         (*shop).singleflight,
	"jitter":               (*shop).jitter,
	"null-cache":           (*shop).nullCache,
	"flawed-first-context": (*shop).flawedFirstContext,
	"flawed-read-once":     (*shop).flawedReadOnce,
}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 || defences[os.Args[1]] == nil {
		log.Fatal("The first argument must be one of: ", strings.Join(slices.Sorted(maps.Keys(defences)), ", "))
	}
	port := os.Getenv("PORT")
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		log.Fatal("Set PORT to a port number.")
	}
	s := shopFromEnvironment()
	http.Handle("GET /product/{id}", handle(s, defences[os.Args[1]]))
	http.Handle("POST /product/{id}/changed", handle(s, (*shop).changed))
	log.Fatal(http.ListenAndServe("127.0.0.1:"+port, nil))
}

func shopFromEnvironment() *shop {
	redisURL, dbURL := os.Getenv("REDIS_URL"), os.Getenv("DB_URL")
	options, err := redis.ParseURL(redisURL)
	if err != nil || !hasHost(redisURL) {
		log.Fatal("Set REDIS_URL to a URL such as redis://:password@host:port.")
	}
	if !hasHost(dbURL) {
		log.Fatal("Set DB_URL to a URL such as http://host:port.")
	}
	ttl, err := time.ParseDuration(os.Getenv("CACHE_TTL") + "s")
	if err != nil || ttl <= 0 {
		log.Fatal("Set CACHE_TTL to a number of seconds above 0.")
	}
	return &shop{redis: redis.NewClient(options), dbURL: dbURL, ttl: ttl}
}

func hasHost(address string) bool {
	parsed, err := url.Parse(address)
	return err == nil && parsed.Hostname() != ""
}

var validID = regexp.MustCompile(`^-?\d{1,18}$`)

func handle(s *shop, answer endpoint) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
		if err != nil || !validID.MatchString(r.PathValue("id")) {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		// The server cancels the request's context when the shopper leaves.
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		defer cancel()

		body, err := answer(s, ctx, id)
		switch {
		case errors.Is(err, errNotFound):
			w.WriteHeader(http.StatusNotFound)
		case err != nil:
			log.Printf("product %d: %v", id, err)
			w.WriteHeader(http.StatusServiceUnavailable)
		case body == nil:
			w.WriteHeader(http.StatusNoContent)
		default:
			w.Header().Set("Content-Type", "application/json")
			w.Write(body)
		}
	}
}
